package io.torchstore.controller.view;

import static com.google.common.base.Strings.emptyToNull;

import com.google.common.collect.Streams;
import io.swagger.v3.oas.annotations.media.Schema;
import io.torchstore.wire.StoreStatus;
import io.torchstore.wire.VolumeInfo;
import io.torchstore.wire.VolumeStatus;
import java.util.List;
import org.jspecify.annotations.Nullable;

/** One volume. */
public record Volume(
    String id,
    String node,
    @Schema(description = "Of its gRPC service") String address,
    State state,
    @Schema(description = "Why its drain cannot go on for now", nullable = true)
        @Nullable String obstacle,
    boolean rdma,
    long pieces,
    List<Pool> pools) {

  @Schema(description = "AWAY: the controller has lost touch with it. DRAINED: it can be stopped.")
  public enum State {
    UP,
    AWAY,
    DRAINING,
    DRAINED
  }

  public record Pool(
      @Schema(description = "A GPU's UUID; null for the host", nullable = true)
          @Nullable String gpu,
      @Schema(description = "Of its memory, or of its disk if that is larger") long capacityBytes,
      long memoryBytes,
      @Schema(description = "Without fan-out copies, which yield") long usedBytes) {}

  public static List<Volume> allOf(StoreStatus status) {
    return status.getVolumesList().stream().map(Volume::of).toList();
  }

  public static Volume of(VolumeStatus status) {
    VolumeInfo info = status.getInfo();
    return new Volume(
        info.getRef().getId(),
        info.getNode(),
        info.getAddress(),
        State.valueOf(status.getState().name()),
        emptyToNull(status.getObstacle()),
        info.getHasRdma(),
        status.getPieces(),
        Streams.zip(
                info.getPoolsList().stream(),
                status.getUsedBytesList().stream(),
                (pool, used) ->
                    new Pool(
                        emptyToNull(pool.getGpu()),
                        Math.max(pool.getCapacityBytes(), pool.getDiskBytes()),
                        pool.getCapacityBytes(),
                        used))
            .toList());
  }
}
