package io.torchstore.controller.view;

import static com.google.common.base.Strings.emptyToNull;
import static java.util.stream.Collectors.toSet;

import io.swagger.v3.oas.annotations.media.Schema;
import io.torchstore.wire.Inspection;
import io.torchstore.wire.PieceInfo;
import java.util.List;
import java.util.Set;
import org.jspecify.annotations.Nullable;

/** A version, and where its pieces lie. */
public record Placement(
    Version version,
    boolean stateDict,
    int entryCount,
    @Schema(description = "Each writer's first, in rank order, and then any others")
        List<Piece> pieces) {

  public record Piece(
      long id,
      long sizeBytes,
      @Schema(description = "None if it is lost. At most four copies are listed.")
          List<Holder> holders) {}

  public record Holder(
      String volume,
      @Schema(description = "A GPU's UUID; null for the host", nullable = true)
          @Nullable String gpu,
      Kind kind) {}

  @Schema(description = "A COPY may be evicted. An OFFER lies in its writer's own tensors.")
  public enum Kind {
    STORED,
    COPY,
    OFFER
  }

  public static Placement of(Inspection inspection) {
    Set<String> writers =
        inspection.getLocated().getVolumesList().stream()
            .filter(volume -> !volume.getOffer().isEmpty())
            .map(volume -> volume.getRef().getId())
            .collect(toSet());
    return new Placement(
        Version.of(inspection.getLocated().getVersion()),
        inspection.getIsStateDict(),
        inspection.getEntryCount(),
        inspection.getLocated().getPiecesList().stream()
            .map(each -> piece(each, writers))
            .toList());
  }

  private static Piece piece(PieceInfo piece, Set<String> writers) {
    return new Piece(
        piece.getId(),
        piece.getSizeBytes(),
        piece.getHoldersList().stream()
            .map(each ->
                new Holder(
                    each.getVolume(),
                    emptyToNull(each.getGpu()),
                    writers.contains(each.getVolume())
                        ? Kind.OFFER
                        : each.getIsCopy() ? Kind.COPY : Kind.STORED))
            .toList());
  }
}
