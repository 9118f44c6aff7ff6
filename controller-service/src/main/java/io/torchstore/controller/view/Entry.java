package io.torchstore.controller.view;

import io.swagger.v3.oas.annotations.media.Schema;
import io.torchstore.wire.EntryInfo;
import io.torchstore.wire.Inspection;
import java.util.List;

/** One tensor or object of a version. */
public record Entry(
    @Schema(description = "Empty for a value that is no state dict") String name,
    @Schema(description = "PyTorch's name, or object") String dtype,
    List<Long> shape,
    @Schema(description = "None for an object") List<Part> parts) {

  @Schema(description = "A box of the entry, in row-major order from a byte offset of a piece")
  public record Part(long piece, long pieceOffset, List<Long> offsets, List<Long> sizes) {}

  public static List<Entry> allOf(Inspection page) {
    return page.getEntriesList().stream().map(Entry::of).toList();
  }

  private static Entry of(EntryInfo entry) {
    return new Entry(
        entry.getName(),
        entry.getDtype(),
        entry.getShapeList(),
        entry.getPartsList().stream()
            .map(part ->
                new Part(
                    part.getPiece(),
                    part.getPieceOffset(),
                    part.getOffsetsList(),
                    part.getSizesList()))
            .toList());
  }
}
