package io.torchstore.client;

import io.torchstore.wire.PoolInfo;
import io.torchstore.wire.StoreInfo;
import java.util.ArrayList;
import java.util.BitSet;
import java.util.HashSet;
import java.util.List;
import java.util.Set;

/** Shares a writer's entries out among pieces, when no one volume has room for them all. */
record Spanning(StoreInfo store) {
  /** Of the smallest volume. */
  private static final int SHARE = 16;

  /** In their order. None if that would not help. */
  List<Set<String>> shares(Holdings holdings, Outgoing whole) {
    List<PoolInfo> pools =
        store.getVolumesList().stream()
            .flatMap(volume -> volume.getPoolsList().stream())
            .filter(pool -> pool.getGpu().isEmpty() && pool.getCapacityBytes() > 0)
            .toList();
    long roomBytes =
        pools.stream().mapToLong(it -> Math.max(it.getCapacityBytes(), it.getDiskBytes())).sum();
    long replicas = store.getReplication();
    if (store.getFormat() < 2
        || pools.size() <= replicas
        || replicas * whole.layout.size(new BitSet(), 0).pieceBytes() > roomBytes) {
      return List.of();
    }
    long mostBytes =
        pools.stream().mapToLong(PoolInfo::getCapacityBytes).min().orElseThrow() / SHARE;
    var shares = new ArrayList<Set<String>>();
    long leftBytes = 0;
    for (var entry : holdings.byName().entrySet()) {
      Holdings.Held held = entry.getValue();
      long sizeBytes =
          held.parts().stream().mapToLong(it -> it.box().elements()).sum()
              * held.element().sizeBytes();
      if (shares.isEmpty() || sizeBytes > leftBytes) {
        shares.add(new HashSet<>());
        leftBytes = mostBytes;
      }
      shares.getLast().add(entry.getKey());
      leftBytes -= sizeBytes;
    }
    return shares;
  }
}
