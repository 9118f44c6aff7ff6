package io.torchstore.controller.view;

import io.swagger.v3.oas.annotations.media.Schema;
import io.torchstore.wire.StoreStatus;
import java.util.List;

/** The store as a whole. */
public record Store(
    @Schema(description = "Differs between stores, also at one address") String id,
    @Schema(description = "The catalog's, which rises once every controller has a later one")
        int format,
    int keepVersions,
    long keys,
    @Schema(description = "Versions that some writer has yet to finish") long openVersions,
    @Schema(description = "The first 1,000 that have a key") List<String> storeNames,
    int volumes,
    @Schema(description = "Those that take new pieces") long volumesUp,
    @Schema(description = "Of all pools") long capacityBytes,
    long usedBytes,
    @Schema(description = "How many volumes are to hold each piece") int replication,
    @Schema(description = "Pieces that fewer volumes hold than should") long piecesShort,
    @Schema(description = "Pieces that no volume holds") long piecesLost,
    @Schema(description = "Empty for a lone controller") List<Controller> controllers) {
  /** A member of the group of controllers. */
  public record Controller(String address, Part state) {}

  @Schema(description = "JOINING: it began with an empty folder, and has no vote yet.")
  public enum Part {
    LEADER,
    FOLLOWER,
    JOINING,
    AWAY
  }

  public static Store of(StoreStatus status) {
    List<Volume> volumes = Volume.allOf(status);
    List<Volume.Pool> pools = volumes.stream().flatMap(each -> each.pools().stream()).toList();
    return new Store(
        status.getStoreId(),
        Math.max(1, status.getFormat()),
        status.getKeepVersions(),
        status.getKeys(),
        status.getOpenVersions(),
        List.copyOf(status.getSpacesList()),
        volumes.size(),
        volumes.stream().filter(each -> each.state() == Volume.State.UP).count(),
        pools.stream().mapToLong(Volume.Pool::capacityBytes).sum(),
        pools.stream().mapToLong(Volume.Pool::usedBytes).sum(),
        status.getReplication(),
        status.getPiecesShort(),
        status.getPiecesLost(),
        status.getControllersList().stream()
            .map(each -> new Controller(each.getAddress(), Part.valueOf(each.getState().name())))
            .toList());
  }
}
