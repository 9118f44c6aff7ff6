package io.torchstore.controller.catalog;

import static java.util.Objects.requireNonNull;

import io.torchstore.controller.placement.Pool;
import io.torchstore.protocol.StoreException;
import io.torchstore.protocol.layout.Layout;
import java.util.BitSet;
import java.util.Collection;
import java.util.HashMap;
import java.util.HashSet;
import java.util.LinkedHashMap;
import java.util.Map;
import java.util.Set;
import java.util.TreeMap;

/**
 * Owns the volumes, the pieces that are placed on them, and the count of each pool's free bytes.
 */
final class Pieces {
  private final Blobs blobs;
  private final Changes changes;
  private final Map<String, VolumeSpec> volumes = new TreeMap<>();
  private final Map<Pool, Long> freeBytes = new LinkedHashMap<>();
  private final Map<String, Long> lastOrders = new HashMap<>();
  private final Set<Long> live = new HashSet<>();
  private long lastId;

  Pieces(Blobs blobs, Changes changes) {
    this.blobs = blobs;
    this.changes = changes;
  }

  void register(VolumeSpec volume) {
    VolumeSpec known = volumes.putIfAbsent(volume.id(), volume);
    if (known == null) {
      volume
          .capacityBytes()
          .forEach((gpu, size) -> freeBytes.put(new Pool(volume.id(), gpu), size));
      changes.madeWay();
    } else if (known.incarnation() != volume.incarnation()) {
      throw StoreException.invalid("another volume is registered as " + volume.id());
    }
  }

  Piece place(Layout layout, BitSet skipped, Layout.Size size, Pool pool) {
    var piece = new Piece(++lastId, layout, skipped, size, pool);
    blobs.retain(layout);
    live.add(piece.id());
    freeBytes.merge(pool, -piece.footprint(), Long::sum);
    return piece;
  }

  void free(Piece piece) {
    blobs.release(piece.layout());
    live.remove(piece.id());
    freeBytes.merge(piece.pool(), piece.footprint(), Long::sum);
    String volume = piece.pool().volume();
    changes.ordered(volume, lastOrders.merge(volume, 1L, Long::sum), piece.id());
    changes.madeWay();
  }

  boolean isLive(long piece) {
    return live.contains(piece);
  }

  long lastOrder(String volume) {
    return lastOrders.getOrDefault(volume, 0L);
  }

  Collection<VolumeSpec> volumes() {
    return volumes.values();
  }

  VolumeSpec volume(String id) {
    return requireNonNull(volumes.get(id));
  }

  Set<Pool> pools() {
    return freeBytes.keySet();
  }

  long freeBytes(Pool pool) {
    return requireNonNull(freeBytes.get(pool));
  }

  long capacityBytes(Pool pool) {
    return requireNonNull(volume(pool.volume()).capacityBytes().get(pool.gpu()));
  }
}
