package io.torchstore.controller.catalog;

import static java.util.Objects.requireNonNull;

import com.google.common.collect.Collections2;
import com.google.common.collect.HashMultiset;
import com.google.common.collect.Multiset;
import io.torchstore.controller.catalog.Home.Stage;
import io.torchstore.controller.placement.Pool;
import io.torchstore.protocol.layout.Layout;
import java.util.ArrayList;
import java.util.BitSet;
import java.util.Collection;
import java.util.Collections;
import java.util.HashMap;
import java.util.HashSet;
import java.util.List;
import java.util.Map;
import java.util.NavigableSet;
import java.util.Optional;
import java.util.Set;
import java.util.TreeSet;
import java.util.function.Consumer;

/** Owns the pieces and their homes, and knows which of them need tending. */
final class Pieces {
  private record Placed(Piece piece, KeyName key, List<Home> homes) {}

  private static final BitSet NOTHING = new BitSet(0);

  long lastId;

  /** Told before a piece of that key changes. */
  Consumer<KeyName> beforeChange = _ -> {};

  private final Blobs blobs;
  private final Volumes volumes;
  private final Changes changes;
  private final Map<Long, Placed> live = new HashMap<>();
  private int replication = 1;

  // The rest follows from the homes and the state of their volumes.
  private final Map<String, NavigableSet<Long>> byVolume = new HashMap<>();
  private final Multiset<String> movesFrom = HashMultiset.create();
  private final NavigableSet<Long> untended = new TreeSet<>();
  private final Set<Long> shortOfReplicas = new HashSet<>();
  private final Set<Long> lost = new HashSet<>();

  Pieces(Blobs blobs, Volumes volumes, Changes changes) {
    this.blobs = blobs;
    this.volumes = volumes;
    this.changes = changes;
  }

  void replicate(int copies) {
    if (copies != replication) {
      replication = copies;
      live.values().forEach(this::classify);
    }
  }

  /** How many volumes are to hold it. Nobody reads an empty piece. */
  int wanted(long footprint) {
    return footprint == 0 ? 0 : replication;
  }

  /** The writer fills the first pool, and the others are for replicas. An offer takes none. */
  Piece place(
      Layout layout,
      BitSet skipped,
      Layout.Size size,
      boolean packed,
      List<Pool> pools,
      Command.Open open) {
    var piece =
        new Piece(
            ++lastId,
            layout,
            skipped,
            size,
            pools.getFirst(),
            open.durable(),
            packed,
            open.offer());
    blobs.retain(layout);
    var homes = new ArrayList<Home>();
    for (Pool pool : open.offer().isEmpty() ? pools : List.<Pool>of()) {
      homes.add(new Home(pool, homes.isEmpty() ? Stage.WRITING : Stage.PROMISED));
    }
    add(piece, open.put().key(), homes);
    return piece;
  }

  Piece placeHeld(Layout layout, Layout.Size size, boolean packed, Pool pool, KeyName key) {
    var piece = new Piece(++lastId, layout, NOTHING, size, pool, false, packed, Optional.empty());
    blobs.retain(layout);
    add(piece, key, List.of(new Home(pool, Stage.HELD)));
    return piece;
  }

  void add(Piece piece, KeyName key, List<Home> homes) {
    live.put(piece.id(), new Placed(piece, key, List.of()));
    setHomes(piece, homes);
  }

  /** From now on it moves only to volumes that have it on disk before they report. */
  Piece makeDurable(Piece piece) {
    Placed placed = requireNonNull(live.get(piece.id()));
    Piece durable = piece.asDurable();
    live.put(piece.id(), new Placed(durable, placed.key, placed.homes));
    return durable;
  }

  /** The piece's home on that volume, if it has one there that is not known to be on disk. */
  Optional<Home> unwrittenOn(String volume, long id) {
    return find(id)
        .filter(piece -> !piece.durable())
        .flatMap(piece -> homeOn(volume, piece))
        .filter(home -> !home.written() && !home.is(Stage.PROMISED));
  }

  /** Returns the piece's key, if that is news. */
  Optional<KeyName> markWritten(String volume, long id) {
    return unwrittenOn(volume, id)
        .map(home -> {
          Placed placed = requireNonNull(live.get(id));
          setHomes(
              placed.piece,
              placed.homes.stream().map(each -> each.equals(home) ? home.onDisk() : each).toList());
          return placed.key;
        });
  }

  void free(Piece piece) {
    blobs.release(piece.layout());
    homes(piece).forEach(home -> leave(piece, home));
    live.remove(piece.id());
    untended.remove(piece.id());
    shortOfReplicas.remove(piece.id());
    lost.remove(piece.id());
    changes.freed(piece.id());
    changes.madeWay();
  }

  /** Takes the place of any home that the piece has on that volume. */
  void settle(Piece piece, Home home) {
    var homes = new ArrayList<>(homes(piece));
    boolean written = homeOn(home.volume(), piece).filter(Home::written).isPresent();
    homes.removeIf(other -> other.volume().equals(home.volume()));
    homes.add(written ? home.onDisk() : home);
    setHomes(piece, homes);
  }

  /** Orders the volume to free what it has of the piece. */
  void leave(Piece piece, Home home) {
    forget(piece, home.volume());
    if (!home.is(Stage.PROMISED)) {
      changes.ordered(home.volume(), volumes.nextOrder(home.volume()), piece.id());
    }
  }

  /** For a volume that takes no more orders. */
  void forget(Piece piece, String volume) {
    setHomes(piece, homes(piece).stream().filter(home -> !home.volume().equals(volume)).toList());
  }

  private void setHomes(Piece piece, List<Home> homes) {
    Long id = piece.id();
    Placed before = requireNonNull(live.get(id));
    beforeChange.accept(before.key);
    var placed = new Placed(before.piece, before.key, List.copyOf(homes));
    live.put(id, placed);
    for (Home home : before.homes) {
      volumes.use(home.pool(), -piece.footprint());
      byVolume.computeIfPresent(
          home.volume(), (_, ids) -> ids.remove(id) && ids.isEmpty() ? null : ids);
      movesFrom.remove(home.from(), home.is(Stage.MOVING) ? 1 : 0);
    }
    for (Home home : homes) {
      volumes.use(home.pool(), piece.footprint());
      byVolume.computeIfAbsent(home.volume(), _ -> new TreeSet<>()).add(id);
      movesFrom.add(home.from(), home.is(Stage.MOVING) ? 1 : 0);
    }
    classify(placed);
  }

  /** Follows a change in the volume's state. */
  void reclassify(String volume) {
    idsOn(volume).forEach(id -> classify(requireNonNull(live.get(id))));
  }

  private void classify(Placed placed) {
    int wanted = placed.piece.offer().isPresent() ? 0 : wanted(placed.piece.footprint());
    int held = 0;
    int present = 0;
    int staying = 0;
    boolean writing = false;
    for (Home home : placed.homes) {
      writing |= home.is(Stage.WRITING);
      held += home.is(Stage.HELD) ? 1 : 0;
      present += home.is(Stage.HELD) && !volumes.isAway(home.volume()) ? 1 : 0;
      staying += !home.is(Stage.PROMISED) && volumes.isStaying(home.volume()) ? 1 : 0;
    }
    long id = placed.piece.id();
    mark(lost, id, wanted > 0 && held == 0 && !writing);
    mark(shortOfReplicas, id, held > 0 && present < wanted);
    mark(untended, id, held > 0 && staying < Math.max(wanted, placed.homes.size()));
  }

  private static void mark(Set<Long> ids, long id, boolean belongs) {
    if (belongs) {
      ids.add(id);
    } else {
      ids.remove(id);
    }
  }

  Optional<Piece> find(long id) {
    return Optional.ofNullable(live.get(id)).map(Placed::piece);
  }

  Optional<KeyName> keyOf(long id) {
    return Optional.ofNullable(live.get(id)).map(Placed::key);
  }

  /** None for a piece that is gone. */
  List<Home> homes(Piece piece) {
    Placed placed = live.get(piece.id());
    return placed == null ? List.of() : placed.homes;
  }

  Optional<Home> homeOn(String volume, Piece piece) {
    return homes(piece).stream().filter(home -> home.volume().equals(volume)).findFirst();
  }

  List<Home> held(Piece piece) {
    return List.copyOf(Collections2.filter(homes(piece), home -> home.is(Stage.HELD)));
  }

  /** The pieces that a volume keeps or is to keep, oldest first. */
  Set<Long> idsOn(String volume) {
    return Collections.unmodifiableSet(
        byVolume.getOrDefault(volume, Collections.emptyNavigableSet()));
  }

  /** A copy. */
  List<Piece> on(String volume) {
    return idsOn(volume).stream().map(id -> requireNonNull(live.get(id)).piece).toList();
  }

  /** Those that have a replica to make or a volume to leave. */
  NavigableSet<Long> untended() {
    return Collections.unmodifiableNavigableSet(untended);
  }

  int movesFrom(String volume) {
    return movesFrom.count(volume);
  }

  boolean anyMoving() {
    return !movesFrom.isEmpty();
  }

  boolean isLost(Piece piece) {
    return lost.contains(piece.id());
  }

  int lostCount() {
    return lost.size();
  }

  int shortCount() {
    return shortOfReplicas.size();
  }

  /** How much of the pool those pieces take. */
  long footprintIn(Pool pool, Collection<Piece> some) {
    return some.stream()
        .filter(piece -> homes(piece).stream().anyMatch(home -> home.pool().equals(pool)))
        .mapToLong(Piece::footprint)
        .sum();
  }
}
