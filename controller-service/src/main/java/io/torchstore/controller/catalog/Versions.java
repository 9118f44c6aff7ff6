package io.torchstore.controller.catalog;

import static java.util.Objects.requireNonNull;

import com.google.common.collect.Iterables;
import com.google.common.collect.ListMultimap;
import com.google.common.collect.MultimapBuilder;
import io.torchstore.controller.catalog.CatalogStats.Removal;
import io.torchstore.controller.catalog.Durability.Need;
import io.torchstore.controller.placement.Pool;
import io.torchstore.protocol.StoreException;
import io.torchstore.wire.ErrorCode;
import java.util.ArrayList;
import java.util.Collection;
import java.util.Comparator;
import java.util.EnumMap;
import java.util.HashMap;
import java.util.List;
import java.util.Map;
import java.util.NavigableMap;
import java.util.NavigableSet;
import java.util.Objects;
import java.util.Optional;
import java.util.TreeMap;
import java.util.TreeSet;
import java.util.function.Consumer;
import java.util.function.Function;
import java.util.function.Predicate;
import java.util.stream.Stream;

/** Owns the committed versions: which is newest, and which retention, pins and TTLs let go. */
final class Versions {
  static final class History {
    final NavigableMap<Long, Version> byNumber = new TreeMap<>();

    /** Outlives that version, so that an older one never takes its place. */
    long newest;

    /** Its versions are batches, which are pinned until their items are acknowledged. */
    boolean isQueue;
  }

  private final Pieces pieces;
  private final Durability durability;
  private final Changes changes;
  final NavigableMap<KeyName, History> keys = new TreeMap<>();

  /** Neither newest nor pinned. They yield to a put, unless a crash would need them. */
  private final NavigableSet<Version> superseded =
      new TreeSet<>(Comparator.comparingLong(Version::number));

  private final NavigableSet<Version> expiring =
      new TreeSet<>(
          Comparator.comparingLong(Version::expiresAtMillis).thenComparingLong(Version::number));

  /** Those with an offered piece. Each is the newest of its key. */
  private final NavigableMap<KeyName, Version> offered = new TreeMap<>();

  final Map<Removal, Long> removals = new EnumMap<>(Removal.class);

  /** Told before a key's versions change. */
  Consumer<KeyName> beforeChange = _ -> {};

  private int count;
  private int keep = 1;
  private boolean heedsDisks;

  Versions(Pieces pieces, Durability durability, Changes changes) {
    this.pieces = pieces;
    this.durability = durability;
    this.changes = changes;
  }

  void keep(int versions, boolean andThoseOnDisk) {
    keep = versions;
    heedsDisks = andThoseOnDisk;
  }

  /** What {@link Durability} is to look at. */
  private Collection<Version> newestFirst(History history) {
    return heedsDisks ? history.byNumber.descendingMap().values() : List.of();
  }

  /** The pinned ones before those may be thousands, and make no later one more or less needed. */
  private Collection<Version> downToTheLastUnpinned(History history) {
    return history.byNumber.values().stream()
        .filter(version -> heedsDisks && !version.pinned())
        .findFirst()
        .map(last -> history.byNumber.tailMap(last.number(), true).descendingMap().values())
        .orElse(List.of());
  }

  void commit(Version version, boolean overtaken) {
    boolean staysAnyway = heedsDisks && version.isDurable();
    if (overtaken && !staysAnyway && (version.isOffered() || newest(version.key()).isEmpty())) {
      version.pieces().forEach(pieces::free);
      return;
    }
    beforeChange.accept(version.key());
    History history = keys.computeIfAbsent(version.key(), _ -> new History());
    Version before = history.byNumber.get(history.newest);
    if (!overtaken) {
      history.newest = version.number();
      if (before != null) {
        index(history, before);
      }
    }
    index(history, version);
    if (newest(history).filter(newest -> newest.number() == version.number()).isPresent()) {
      changes.published(version);
    }
    count++;
    if (!overtaken && before != null && before.isOffered()) {
      remove(before, Removal.RETRACTED);
    }
    if (version.isOffered()) {
      offered.put(version.key(), version);
    }
    retain(history);
    changes.madeWay();
  }

  void enqueue(Version batch) {
    beforeChange.accept(batch.key());
    History history = keys.computeIfAbsent(batch.key(), _ -> new History());
    history.isQueue = true;
    history.newest = Math.max(history.newest, batch.number());
    index(history, batch.withPinned(true));
    count++;
    changes.published(batch);
  }

  void dequeue(KeyName key, long number) {
    Version batch = numbered(key, number);
    History history = history(batch);
    forget(batch);
    history.newest = history.byNumber.isEmpty() ? 0 : history.byNumber.lastKey();
  }

  boolean isQueue(KeyName key) {
    History history = keys.get(key);
    return history != null && history.isQueue;
  }

  /** For a catalog that is being restored. */
  void restore(Version version, long newest) {
    History history = keys.computeIfAbsent(version.key(), _ -> new History());
    history.newest = newest;
    index(history, version);
    count++;
    if (version.isOffered()) {
      offered.put(version.key(), version);
    }
  }

  private void index(History history, Version version) {
    beforeChange.accept(version.key());
    history.byNumber.put(version.number(), version);
    superseded.remove(version);
    expiring.remove(version);
    if (!version.pinned() && version.number() != history.newest) {
      superseded.add(version);
    }
    if (!version.pinned() && version.expiresAtMillis() != Version.NEVER) {
      expiring.add(version);
    }
  }

  /** Follows the news that a piece of the key is on disk, or has moved. */
  void reconsider(KeyName key) {
    if (heedsDisks) {
      Optional.ofNullable(keys.get(key)).ifPresent(this::retain);
      changes.madeWay();
    }
  }

  /** A key whose newest version has expired keeps only its pinned and durable ones. */
  private void retain(History history) {
    if (history.isQueue
        || (history.byNumber.size() == 1 && history.byNumber.containsKey(history.newest))) {
      return;
    }
    durability
        .successor(newestFirst(history))
        .map(heir -> heir.withPieces(heir.pieces().stream().map(pieces::makeDurable).toList()))
        .ifPresent(heir -> index(history, heir));
    boolean hasNewest = history.byNumber.containsKey(history.newest);
    List<Version> surplus =
        history.byNumber.descendingMap().values().stream()
            .skip(hasNewest ? keep : 0)
            .filter(version -> !version.pinned())
            .toList();
    Map<Long, Need> needs = surplus.isEmpty() ? Map.of() : needs(history);
    for (Version version : surplus) {
      Need need = needs.getOrDefault(version.number(), Need.NONE);
      if (need == Need.NONE || (need != Need.ALWAYS && !hasNewest)) {
        remove(version, Removal.RETENTION);
      }
    }
  }

  /** What readers get now is always needed. */
  private Map<Long, Need> needs(History history) {
    Map<Long, Need> needs = durability.needs(downToTheLastUnpinned(history));
    Optional<Version> newest = newest(history);
    Stream.concat(newest.stream(), standIn(history).stream())
        .forEach(version -> needs.put(version.number(), Need.ALWAYS));
    return needs;
  }

  /** Gives each version's need, for as long as none changes. */
  private Function<Version, Need> needs() {
    var byKey = new HashMap<KeyName, Map<Long, Need>>();
    return version ->
        byKey
            .computeIfAbsent(version.key(), _ -> needs(history(version)))
            .getOrDefault(version.number(), Need.NONE);
  }

  /** Makes room. The newest yields only when it is lost, and stays in the listing as that. */
  void evict(Version version) {
    if (newest(history(version)).filter(it -> it.number() == version.number()).isEmpty()) {
      remove(version, Removal.SPACE);
    } else {
      version.pieces().forEach(it -> pieces.homes(it).forEach(home -> pieces.leave(it, home)));
      changes.madeWay();
    }
  }

  void remove(Version version, Removal cause) {
    removals.merge(cause, 1L, Long::sum);
    forget(version);
  }

  private void forget(Version version) {
    beforeChange.accept(version.key());
    count--;
    History history = history(version);
    history.byNumber.remove(version.number());
    superseded.remove(version);
    expiring.remove(version);
    offered.computeIfPresent(
        version.key(), (_, same) -> same.number() == version.number() ? null : same);
    if (history.byNumber.isEmpty()) {
      keys.remove(version.key());
    }
    version.pieces().forEach(pieces::free);
  }

  void pin(Version version, boolean pinned) {
    if (isQueue(version.key())) {
      throw Queues.isAQueue();
    }
    if (pinned && version.isOffered()) {
      throw StoreException.invalid(
          ("version %d lies in its writer's own tensors, which will change, so it cannot be pinned."
                  + " Put it without direct_rdma.")
              .formatted(version.number()));
    }
    History history = history(version);
    index(history, version.withPinned(pinned));
    retain(history);
    changes.madeWay();
  }

  void expire(long nowMillis) {
    while (nextExpiryMillis() <= nowMillis) {
      removeWithoutSuccessor(expiring.first(), Removal.TTL);
    }
  }

  /** Removes the versions that hold such an offer, of one key or of all. */
  void retract(Optional<KeyName> key, Predicate<Offer> which) {
    key.map(only -> offered.subMap(only, true, only, true)).orElse(offered).values().stream()
        .filter(version -> Piece.anyOffer(version.pieces(), which))
        .toList()
        .forEach(version -> removeWithoutSuccessor(version, Removal.RETRACTED));
  }

  private void removeWithoutSuccessor(Version version, Removal cause) {
    History history = history(version);
    remove(version, cause);
    retain(history);
  }

  long nextExpiryMillis() {
    return expiring.isEmpty() ? Version.NEVER : expiring.first().expiresAtMillis();
  }

  /** Versions that may go and that free {@code bytes} in the pool, or all that it has. */
  List<Version> evictable(Pool pool, Optional<KeyName> first, long bytes) {
    return evictable(pool, first, bytes, Need.WRITTEN);
  }

  List<Version> evictable(Pool pool, Optional<KeyName> first, long bytes, Need upTo) {
    var own = first.map(this::of).orElse(List.of()).stream().filter(superseded::contains).toList();
    var others = Iterables.filter(superseded, version -> !first.equals(Optional.of(version.key())));
    Function<Version, Need> needOf = needs();
    ListMultimap<Need, Version> byNeed =
        MultimapBuilder.enumKeys(Need.class).arrayListValues().build();
    long needless = 0;
    for (var each = Iterables.concat(own, others).iterator();
        needless < bytes && each.hasNext(); ) {
      Version version = each.next();
      long there = pieces.footprintIn(pool, version.pieces());
      Need need = there > 0 ? needOf.apply(version) : Need.ALWAYS;
      if (need.compareTo(upTo) <= 0) {
        byNeed.put(need, version);
        needless += need == Need.NONE ? there : 0;
      }
    }
    // Or the rest of a lost version and the one that stands in for it would bar the key for good.
    List<Version> lost =
        first.map(keys::get).filter(it -> standIn(it).isPresent()).flatMap(this::newest).stream()
            .filter(version -> !version.pinned())
            .toList();
    var victims = new ArrayList<Version>();
    long freed = 0;
    for (Version version : Iterables.concat(byNeed.values(), lost)) {
      long there = freed < bytes ? pieces.footprintIn(pool, version.pieces()) : 0;
      if (there > 0) {
        victims.add(version);
        freed += there;
      }
    }
    return victims;
  }

  Optional<Version> newest(KeyName key) {
    return Optional.ofNullable(keys.get(key)).flatMap(this::newest);
  }

  /** A durable one is the newest again when all that came after it have gone. */
  private Optional<Version> newest(History history) {
    return Optional.ofNullable(history.byNumber.get(history.newest))
        .or(() -> durability.durable(newestFirst(history)).stream().findFirst());
  }

  Optional<Version> survivor(KeyName key) {
    return Optional.ofNullable(keys.get(key)).flatMap(this::standIn);
  }

  /** The survivor, if the newest is lost. */
  private Optional<Version> standIn(History history) {
    return newest(history)
        .filter(durability::isLost)
        .flatMap(_ -> durability.survivor(newestFirst(history)));
  }

  /** Whether only the lack of a later one on disk keeps it, and one is being written. */
  boolean awaitsSuccessor(Version version) {
    return superseded.contains(version)
        && durability.awaitsSuccessor(version, newestFirst(history(version)));
  }

  boolean isSuperseded(Version version) {
    return superseded.contains(version);
  }

  Version numbered(KeyName key, long number) {
    History history = keys.get(key);
    Version version = history == null ? null : history.byNumber.get(number);
    if (version != null) {
      return version;
    }
    if (history == null) {
      throw new StoreException(ErrorCode.KEY_NOT_FOUND, "there is no such key");
    }
    throw new StoreException(
        number > 0 && number <= history.newest
            ? ErrorCode.VERSION_EVICTED
            : ErrorCode.KEY_NOT_FOUND,
        "the store does not hold version %d of it, only %s"
            .formatted(number, history.byNumber.keySet()));
  }

  /** Oldest first. */
  List<Version> of(KeyName key) {
    History history = keys.get(key);
    return history == null ? List.of() : List.copyOf(history.byNumber.values());
  }

  /** Those that no put may evict. */
  Stream<Version> protectedVersions() {
    Function<Version, Need> needOf = needs();
    return keys.values().stream()
        .flatMap(history -> history.byNumber.values().stream())
        .filter(version -> !superseded.contains(version) || needOf.apply(version) == Need.ALWAYS);
  }

  /** Up to {@code limit} keys that exist, in order, beginning after {@code after}. */
  List<String> names(String space, Optional<String> prefix, Optional<String> after, int limit) {
    String start = prefix.orElse("");
    boolean resuming = after.filter(name -> name.compareTo(start) >= 0).isPresent();
    var from = new KeyName(space, resuming ? after.orElseThrow() : start);
    var names = new ArrayList<String>();
    for (KeyName key : keys.tailMap(from, !resuming).keySet()) {
      String name = key.name();
      if (names.size() == limit || !key.space().equals(space) || !name.startsWith(start)) {
        break;
      }
      boolean wholeComponents = name.equals(start) || name.charAt(start.length()) == '.';
      if ((prefix.isEmpty() || wholeComponents) && newest(key).isPresent()) {
        names.add(name);
      }
    }
    return names;
  }

  /** The first key spaces that have a key. */
  List<String> spaces(int limit) {
    return Stream.iterate(
            keys.ceilingKey(new KeyName("", "")),
            Objects::nonNull,
            key -> keys.ceilingKey(new KeyName(key.space() + '\0', "")))
        .limit(limit)
        .map(KeyName::space)
        .toList();
  }

  CatalogStats stats(int openVersions, int volumesPresent, int volumesAway) {
    return new CatalogStats(
        keys.size(),
        count,
        openVersions,
        volumesPresent,
        volumesAway,
        pieces.shortCount(),
        pieces.lostCount(),
        Map.copyOf(removals));
  }

  private History history(Version version) {
    return requireNonNull(keys.get(version.key()));
  }
}
