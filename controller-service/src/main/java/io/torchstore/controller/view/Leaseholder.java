package io.torchstore.controller.view;

import io.swagger.v3.oas.annotations.media.Schema;
import java.util.List;

/** A client, and what it holds of one volume. */
public record Leaseholder(
    @Schema(description = "The same on every volume") String id,
    String volume,
    @Schema(description = "As the client says; empty if it does not") String process,
    @Schema(description = "That of its token") String role,
    Hold state,
    @Schema(description = "Of write, read, fetch and open_ended_read (views, streams, prefetches)")
        List<String> purposes,
    @Schema(description = "Of the volume's memory") long heldBytes,
    @Schema(description = "Those that no usedBytes counts: evicted versions and fan-out copies")
        long uncountedBytes,
    @Schema(description = "Since it last held nothing") long holdingSeconds,
    @Schema(description = "Since its last call. One that runs calls every 10 s.")
        long silentSeconds) {

  @Schema(
      description =
          "ENDING: its leases were ended, and their memory comes free within seconds. LINGERING:"
              + " that waits until the process runs or exits.")
  public enum Hold {
    HOLDING,
    ENDING,
    LINGERING
  }

  public static Leaseholder of(String volume, io.torchstore.wire.Leaseholder holder) {
    return new Leaseholder(
        holder.getId(),
        volume,
        holder.getProcess(),
        holder.getRole(),
        Hold.valueOf(holder.getState().name()),
        List.copyOf(holder.getPurposesList()),
        holder.getHeldBytes(),
        holder.getUncountedBytes(),
        holder.getHoldingMillis() / 1000,
        holder.getSilentMillis() / 1000);
  }
}
