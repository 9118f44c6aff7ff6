package io.torchstore.controller.catalog;

import static java.util.Objects.requireNonNull;

import io.torchstore.controller.placement.Pool;
import io.torchstore.protocol.StoreException;
import io.torchstore.protocol.layout.Layout;
import io.torchstore.wire.ErrorCode;
import java.time.Duration;
import java.util.BitSet;
import java.util.Collection;
import java.util.HashMap;
import java.util.HashSet;
import java.util.LinkedHashMap;
import java.util.Map;
import java.util.Optional;
import java.util.Set;
import java.util.TreeMap;

/**
 * Owns the volumes, the pieces that are placed on them, and the count of each pool's free bytes.
 */
final class Pieces {
  /** Long enough for the controller to notice that a volume has died. */
  private static final Duration UNTIL_AWAY = Duration.ofSeconds(30);

  private final Blobs blobs;
  private final Changes changes;
  private final Map<String, VolumeSpec> volumes = new TreeMap<>();
  private final Set<String> away = new HashSet<>();
  private final Map<Pool, Long> freeBytes = new LinkedHashMap<>();
  private final Map<String, Long> lastOrders = new HashMap<>();
  private final Map<Long, Piece> live = new HashMap<>();

  /** Live pieces that went with an earlier incarnation of their volume. */
  private final Set<Long> lost = new HashSet<>();

  private long lastId;

  Pieces(Blobs blobs, Changes changes) {
    this.blobs = blobs;
    this.changes = changes;
  }

  /** Returns whether it replaced an earlier incarnation. */
  boolean register(VolumeSpec volume) {
    String id = volume.id();
    VolumeSpec known = volumes.get(id);
    boolean replaces = known != null && known.incarnation() != volume.incarnation();
    if (replaces && !away.contains(id)) {
      throw new StoreException(
          ErrorCode.UNAVAILABLE,
          "another volume is registered as %s. Stop it, or choose another --id.".formatted(id),
          UNTIL_AWAY);
    }
    if (replaces) {
      live.values().stream()
          .filter(piece -> isStored(piece) && piece.pool().volume().equals(id))
          .forEach(piece -> lost.add(piece.id()));
      freeBytes.keySet().removeIf(pool -> pool.volume().equals(id));
    }
    if (known == null || replaces) {
      volumes.put(id, volume);
      volume.capacityBytes().forEach((gpu, size) -> freeBytes.put(new Pool(id, gpu), size));
    }
    away.remove(id);
    changes.madeWay();
    return replaces;
  }

  void markAway(String id, long incarnation) {
    if (isRegistered(id, incarnation)) {
      away.add(id);
    }
  }

  boolean isRegistered(String id, long incarnation) {
    VolumeSpec known = volumes.get(id);
    return known != null && known.incarnation() == incarnation;
  }

  boolean isAway(String id) {
    return away.contains(id);
  }

  Piece place(Layout layout, BitSet skipped, Layout.Size size, Pool pool, Optional<Offer> offer) {
    var piece = new Piece(++lastId, layout, skipped, size, pool, offer);
    blobs.retain(layout);
    live.put(piece.id(), piece);
    if (isStored(piece)) {
      freeBytes.merge(pool, -piece.footprint(), Long::sum);
    }
    return piece;
  }

  void free(Piece piece) {
    blobs.release(piece.layout());
    if (isStored(piece)) {
      freeBytes.merge(piece.pool(), piece.footprint(), Long::sum);
      String volume = piece.pool().volume();
      changes.ordered(volume, lastOrders.merge(volume, 1L, Long::sum), piece.id());
    }
    live.remove(piece.id());
    lost.remove(piece.id());
    changes.freed(piece.id());
    changes.madeWay();
  }

  Optional<Piece> find(long id) {
    return Optional.ofNullable(live.get(id));
  }

  boolean isLost(Piece piece) {
    return lost.contains(piece.id());
  }

  private boolean isStored(Piece piece) {
    return piece.offer().isEmpty() && !isLost(piece);
  }

  /** How much of the pool those pieces take. */
  long footprintIn(Pool pool, Collection<Piece> some) {
    return some.stream()
        .filter(piece -> piece.pool().equals(pool) && isStored(piece))
        .mapToLong(Piece::footprint)
        .sum();
  }

  long lastOrder(String volume) {
    return lastOrders.getOrDefault(volume, 0L);
  }

  Collection<VolumeSpec> volumes() {
    return volumes.values();
  }

  boolean hasVolume(String id) {
    return volumes.containsKey(id);
  }

  VolumeSpec volume(String id) {
    return requireNonNull(volumes.get(id));
  }

  /** Those that a piece can be placed in. */
  Collection<Pool> pools() {
    return freeBytes.keySet().stream().filter(pool -> !isAway(pool.volume())).toList();
  }

  long freeBytes(Pool pool) {
    return requireNonNull(freeBytes.get(pool));
  }

  long capacityBytes(Pool pool) {
    return requireNonNull(volume(pool.volume()).capacityBytes().get(pool.gpu()));
  }
}
