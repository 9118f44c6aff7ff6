package io.torchstore.controller.catalog;

import static java.util.Objects.requireNonNull;

import com.google.common.collect.LinkedHashMultimap;
import com.google.common.collect.SetMultimap;
import io.torchstore.controller.placement.Pool;
import io.torchstore.protocol.StoreException;
import io.torchstore.protocol.layout.Layout;
import io.torchstore.wire.ErrorCode;
import java.time.Duration;
import java.util.BitSet;
import java.util.Collection;
import java.util.Collections;
import java.util.HashMap;
import java.util.HashSet;
import java.util.LinkedHashMap;
import java.util.Map;
import java.util.Objects;
import java.util.Optional;
import java.util.Set;
import java.util.TreeMap;
import java.util.TreeSet;

/**
 * Owns the volumes, the pieces that are placed on them, and the count of each pool's free bytes.
 */
final class Pieces {
  /** Long enough for the controller to notice that a volume has died. */
  private static final Duration UNTIL_AWAY = Duration.ofSeconds(30);

  private static final int RETIRED = 4096;

  private final Blobs blobs;
  private final Changes changes;
  private final Map<String, VolumeSpec> volumes = new TreeMap<>();
  private final Set<String> away = new HashSet<>();
  private final Map<Pool, Long> freeBytes = new LinkedHashMap<>();
  private final Map<String, Long> lastOrders = new HashMap<>();
  private final Map<Long, Piece> live = new HashMap<>();

  private final Set<String> draining = new TreeSet<>();

  /** Drained volumes that went away, by their incarnation. One that returns is still drained. */
  private final Recent<String, Long> retired = new Recent<>(RETIRED);

  /** Where each stored piece is kept. One that went with its volume's incarnation has no home. */
  private final Map<Long, Pool> homes = new HashMap<>();

  private final SetMultimap<String, Long> byVolume = LinkedHashMultimap.create();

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
      forget(id);
    }
    if (known == null || replaces) {
      volumes.put(id, volume);
      volume.capacityBytes().forEach((gpu, size) -> freeBytes.put(new Pool(id, gpu), size));
    }
    if (known == null && Objects.equals(retired.get(id), volume.incarnation())) {
      draining.add(id);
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

  /** For a volume that is drained and away. */
  void retire(String id) {
    retired.put(id, volume(id).incarnation());
    forget(id);
  }

  /** Whatever it kept is lost. */
  private void forget(String id) {
    byVolume.removeAll(id).forEach(homes::remove);
    freeBytes.keySet().removeIf(pool -> pool.volume().equals(id));
    volumes.remove(id);
    away.remove(id);
    draining.remove(id);
  }

  void setDraining(String id, boolean drain) {
    if (drain) {
      draining.add(id);
    } else {
      draining.remove(id);
      changes.madeWay();
    }
  }

  Set<String> draining() {
    return Collections.unmodifiableSet(draining);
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
    if (offer.isEmpty()) {
      take(pool, piece);
      settle(piece, pool);
    }
    return piece;
  }

  void free(Piece piece) {
    blobs.release(piece.layout());
    leaveHome(piece);
    live.remove(piece.id());
    changes.freed(piece.id());
    changes.madeWay();
  }

  /** Counts the piece against a pool. */
  void take(Pool pool, Piece piece) {
    freeBytes.merge(pool, -piece.footprint(), Long::sum);
  }

  /** Undoes {@link #take}, and orders the volume to free what it has of the piece. */
  void giveBack(Pool pool, Piece piece) {
    freeBytes.merge(pool, piece.footprint(), Long::sum);
    changes.ordered(pool.volume(), lastOrders.merge(pool.volume(), 1L, Long::sum), piece.id());
  }

  /** Makes a pool that has taken the piece its home, in place of any other. */
  void settle(Piece piece, Pool pool) {
    leaveHome(piece);
    homes.put(piece.id(), pool);
    byVolume.put(pool.volume(), piece.id());
  }

  private void leaveHome(Piece piece) {
    Pool home = homes.remove(piece.id());
    if (home != null) {
      byVolume.remove(home.volume(), piece.id());
      giveBack(home, piece);
    }
  }

  /** For an offered piece, the pool that names its writer. Empty if it is lost. */
  Optional<Pool> homeOf(Piece piece) {
    return piece.offer().isPresent()
        ? Optional.of(piece.pool())
        : Optional.ofNullable(homes.get(piece.id()));
  }

  /** The ids of the pieces that a volume keeps, oldest first. */
  Set<Long> keptBy(String volume) {
    return Collections.unmodifiableSet(byVolume.get(volume));
  }

  Optional<Piece> find(long id) {
    return Optional.ofNullable(live.get(id));
  }

  boolean isLost(Piece piece) {
    return live.containsKey(piece.id()) && homeOf(piece).isEmpty();
  }

  /** How much of the pool those pieces take. */
  long footprintIn(Pool pool, Collection<Piece> some) {
    return some.stream()
        .filter(piece -> pool.equals(homes.get(piece.id())))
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
    return freeBytes.keySet().stream()
        .filter(pool -> !isAway(pool.volume()) && !draining.contains(pool.volume()))
        .toList();
  }

  long freeBytes(Pool pool) {
    return requireNonNull(freeBytes.get(pool));
  }

  long capacityBytes(Pool pool) {
    return requireNonNull(volume(pool.volume()).capacityBytes().get(pool.gpu()));
  }
}
