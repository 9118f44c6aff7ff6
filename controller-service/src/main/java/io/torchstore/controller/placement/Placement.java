package io.torchstore.controller.placement;

import io.torchstore.protocol.StoreException;
import io.torchstore.wire.ErrorCode;
import java.util.Collection;
import java.util.Comparator;
import java.util.List;
import java.util.function.ToLongFunction;

/** Ranks the places for a piece: the writer's own GPU, then its node, then the emptiest volume. */
public final class Placement {
  private Placement() {}

  /** The pools that may take the piece, best first. Never empty. */
  public static List<Pool> candidates(
      Hints hints, Collection<Pool> pools, ToLongFunction<Pool> freeBytes) {
    List<Pool> ranked =
        pools.stream()
            .filter(pool -> allows(hints, pool))
            .sorted(
                Comparator.comparing((Pool pool) -> !pool.onGpu())
                    .thenComparing(pool -> !hints.localVolumes().contains(pool.volume()))
                    .thenComparing(pool -> !pool.volume().equals(hints.preferredVolume()))
                    .thenComparingLong(pool -> -freeBytes.applyAsLong(pool)))
            .toList();
    if (ranked.isEmpty()) {
      throw whyNone(hints, pools);
    }
    return ranked;
  }

  private static boolean allows(Hints hints, Pool pool) {
    boolean local = hints.localVolumes().contains(pool.volume());
    if (!hints.onlyVolume().isEmpty() && !hints.onlyVolume().equals(pool.volume())) {
      return false;
    }
    if (pool.onGpu()) {
      return local && pool.gpu().equals(hints.gpu());
    }
    return !hints.onlyGpu() && (local || !hints.onlyLocal());
  }

  private static StoreException whyNone(Hints hints, Collection<Pool> pools) {
    List<String> volumes = pools.stream().map(Pool::volume).distinct().sorted().toList();
    if (volumes.isEmpty()) {
      return new StoreException(ErrorCode.UNAVAILABLE, "the store has no volume yet");
    }
    if (!hints.onlyVolume().isEmpty() && !volumes.contains(hints.onlyVolume())) {
      return StoreException.invalid(
          "the strategy chose volume \"%s\", and the store has %s"
              .formatted(hints.onlyVolume(), volumes));
    }
    return new StoreException(
        ErrorCode.TRANSPORT_UNAVAILABLE,
        hints.onlyGpu()
            ? "cuda-ipc is forced, and no local volume has memory on this GPU. Give the store GPU"
                + " memory."
            : "shm is forced, and this process cannot reach the Unix socket of a volume that could"
                + " take the value");
  }
}
