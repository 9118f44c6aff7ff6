package io.torchstore.controller.view;

import io.swagger.v3.oas.annotations.media.Schema;
import java.util.List;
import org.jspecify.annotations.Nullable;

/** A hold on a version's memory, with the handles that reach it. Bytes are in base64. */
public record Lease(
    String id,
    long version,
    @Schema(description = "It lapses this long after it was taken or renewed") int seconds,
    @Schema(description = "Without the empty ones") List<Piece> pieces,
    List<Holder> volumes) {

  @Schema(name = "LeasedPiece", description = "Its bytes are those of its extents, end to end")
  public record Piece(
      long id,
      String volume,
      @Schema(description = "A GPU's UUID; null for the host", nullable = true)
          @Nullable String gpu,
      long sizeBytes,
      List<Extent> extents) {}

  public record Extent(int arena, long offset, long sizeBytes) {}

  @Schema(name = "LeasedVolume")
  public record Holder(
      String id,
      String node,
      @Schema(description = "Of its gRPC service") String address,
      @Schema(description = "Its Unix socket, which trades a shm handle for a descriptor")
          String socketPath,
      @Schema(description = "The LeaseRef message, for requests to its data port", format = "byte")
          String leaseRef,
      List<Handle> handles) {}

  public record Handle(
      int arena,
      String transport,
      @Schema(
              description = "A message of handles.proto; null if refused",
              format = "byte",
              nullable = true)
          @Nullable String data,
      @Schema(nullable = true) @Nullable String refusal) {}
}
