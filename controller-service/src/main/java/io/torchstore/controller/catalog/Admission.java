package io.torchstore.controller.catalog;

import static io.torchstore.protocol.Sizes.format;
import static java.util.stream.Collectors.groupingBy;
import static java.util.stream.Collectors.joining;
import static java.util.stream.Collectors.summingLong;

import com.google.common.collect.Comparators;
import io.torchstore.controller.placement.Hints;
import io.torchstore.controller.placement.Placement;
import io.torchstore.controller.placement.Pool;
import io.torchstore.protocol.Limits;
import io.torchstore.protocol.StoreException;
import io.torchstore.wire.ErrorCode;
import java.time.Duration;
import java.util.ArrayList;
import java.util.Collections;
import java.util.Comparator;
import java.util.LinkedHashMap;
import java.util.LinkedHashSet;
import java.util.List;
import java.util.Optional;
import java.util.TreeSet;
import java.util.stream.IntStream;
import java.util.stream.Stream;

/** Decides where a piece goes and what must yield to it. It changes nothing. */
final class Admission {
  private static final int HOLDERS_NAMED = 4;
  private static final Duration DISK_DELAY = Duration.ofSeconds(30);
  private static final long SLOW_DISK_BYTES_A_SECOND = 50_000_000;

  /** The writer fills the first pool, and the others are for replicas. */
  record Room(List<Pool> pools, List<Version> evict, List<OpenVersion> drop) {}

  private record Holder(String description, long bytes) {}

  private final Volumes volumes;
  private final Pieces pieces;
  private final Versions versions;
  private final OpenVersions open;

  Admission(Volumes volumes, Pieces pieces, Versions versions, OpenVersions open) {
    this.volumes = volumes;
    this.pieces = pieces;
    this.versions = versions;
    this.open = open;
  }

  Room roomFor(OpenVersion version, int rank, long need, Hints hints, boolean durable) {
    int copies = Math.max(1, pieces.wanted(need));
    if (durable) {
      checkDisks(hints, copies);
    }
    checkEnoughAreUp(hints, copies, durable);
    long owed = need == 0 ? 0 : owedToSlowerRanks(version, rank);
    var pools = new ArrayList<Pool>();
    var evict = new TreeSet<>(Comparator.comparingLong(Version::number));
    var drop = new LinkedHashSet<OpenVersion>();
    while (pools.size() < copies) {
      List<Pool> candidates =
          pools.isEmpty()
              ? Placement.candidates(hints, volumes.pools(durable), volumes::freeBytes)
              : volumes.poolsBesides(pools.stream().map(Pool::volume).toList(), durable);
      if (candidates.isEmpty()) {
        throw new StoreException(
            ErrorCode.UNAVAILABLE, "no other volume has host memory for a replica");
      }
      Room room =
          candidates.stream()
              .filter(pool -> need <= volumes.memoryBytes(pool))
              .flatMap(pool -> roomIn(pool, need + owed, version, rank).stream())
              .findFirst()
              .orElseThrow(() -> full(candidates, need, owed, version, !pools.isEmpty()));
      pools.addAll(room.pools);
      evict.addAll(room.evict);
      drop.addAll(room.drop);
    }
    return new Room(pools, List.copyOf(evict), List.copyOf(drop));
  }

  private StoreException full(
      List<Pool> pools, long need, long owed, OpenVersion version, boolean forReplica) {
    Pool roomiest = Collections.max(pools, Comparator.comparingLong(volumes::memoryBytes));
    boolean couldFit = need <= volumes.memoryBytes(roomiest);
    return new StoreException(
        ErrorCode.STORE_FULL,
        (forReplica ? "for a replica " : "") + describe(roomiest, need, owed),
        !couldFit
            ? Duration.ZERO
            : owed > 0 || versions.isQueue(version.series.key())
                ? StoreException.UNTIL_DEADLINE
                : Comparators.max(patience(version), untilWritten(pools)));
  }

  /** A durable version in the way can go once a later one is on disk. */
  private Duration untilWritten(List<Pool> pools) {
    return versions
        .protectedVersions()
        .filter(versions::awaitsSuccessor)
        .filter(
            kept -> pools.stream().anyMatch(pool -> pieces.footprintIn(pool, kept.pieces()) > 0))
        .map(kept -> DISK_DELAY.plusSeconds(kept.dataBytes() / SLOW_DISK_BYTES_A_SECOND))
        .max(Comparator.naturalOrder())
        .orElse(Duration.ZERO);
  }

  /** An offered piece stays where it is. */
  Room roomFor(Offer offer, Hints hints) {
    String id = offer.writer().id();
    if (volumes.has(id)) {
      throw StoreException.invalid("an offer cannot take the id of volume " + id);
    }
    return new Room(List.of(new Pool(id, hints.gpu())), List.of(), List.of());
  }

  private void checkDisks(Hints hints, int copies) {
    String only = hints.onlyVolume();
    if (volumes.has(only) && !volumes.spec(only).hasDisk()) {
      throw StoreException.invalid(
          "it is to be durable, and volume %s, which the strategy chose, has no --data-dir"
              .formatted(only));
    }
    long disks = volumes.suiting(true).count();
    if (disks < copies && disks < volumes.specs.size()) {
      throw StoreException.invalid(
          "a durable put needs %d of the volumes to have a --data-dir, and %d have"
              .formatted(copies, disks));
    }
  }

  private void checkEnoughAreUp(Hints hints, int copies, boolean durable) {
    String only = hints.onlyVolume();
    long up = volumes.suiting(durable).filter(volumes::isUp).count();
    String cause = "";
    if (!volumes.isUp(only)) {
      cause = closed(!volumes.isAway(only), "volume %s, which the strategy chose".formatted(only));
    } else if (up == 0 && !volumes.specs.isEmpty()) {
      cause = closed(!volumes.draining.isEmpty(), "every volume" + (durable ? " with a disk" : ""));
    } else if (up > 0 && up < copies) {
      cause =
          "too few volumes are up: replication needs %d, and %d of %d %s"
              .formatted(copies, up, volumes.suiting(durable).count(), up == 1 ? "is" : "are");
    }
    if (!cause.isEmpty()) {
      throw new StoreException(ErrorCode.UNAVAILABLE, cause, StoreException.BRIEFLY);
    }
  }

  private static String closed(boolean byDrain, String which) {
    return (byDrain ? "a drain has closed " : "the controller has lost touch with ") + which;
  }

  private Optional<Room> roomIn(Pool pool, long bytes, OpenVersion version, int rank) {
    long missing = bytes - volumes.freeBytes(pool);
    if (missing <= 0) {
      return Optional.of(new Room(List.of(pool), List.of(), List.of()));
    }
    KeyName key = version.series.key();
    List<Version> evict = versions.evictable(pool, Optional.of(key), missing);
    for (Version victim : evict) {
      missing -= pieces.footprintIn(pool, victim.pieces());
    }
    var drop = new ArrayList<OpenVersion>();
    for (OpenVersion other : open.of(key)) {
      long there = pieces.footprintIn(pool, other.pieces());
      if (missing > 0 && there > 0 && isLeftBehind(other, version, rank)) {
        drop.add(other);
        missing -= there;
      }
    }
    return missing <= 0 ? Optional.of(new Room(List.of(pool), evict, drop)) : Optional.empty();
  }

  /** Whether an older version of the key is idle and will not be finished, by every sign. */
  private boolean isLeftBehind(OpenVersion older, OpenVersion version, int rank) {
    // A group fills the versions of a series in order, so none can be passed over for a later one.
    if (older.number >= version.number
        || (older.series.equals(version.series) && older.series.size() > 1)
        || older.isBeingWritten()) {
      return false;
    }
    if (older.overtaken || !older.series.isOfRun(version.series)) {
      return true;
    }
    // A rank that it lacks has gone on to a later step.
    return IntStream.range(0, older.series.size())
        .anyMatch(other -> older.lacks(other) && (other == rank || !version.lacks(other)));
  }

  /** For a rank that runs ahead: an upper estimate of what its run's older versions still need. */
  private long owedToSlowerRanks(OpenVersion version, int rank) {
    boolean ahead =
        open.of(version.series.key()).stream().anyMatch(other -> isAwaited(other, version, rank));
    return !ahead
        ? 0
        : (long)
            Math.min(
                (double) Limits.PIECE_BYTES,
                open.all().stream()
                    .filter(other -> isAwaited(other, version, rank))
                    .mapToDouble(this::stillNeeds)
                    .sum());
  }

  private boolean isAwaited(OpenVersion other, OpenVersion version, int rank) {
    return other.number < version.number
        && other.series.isOfRun(version.series)
        && !(other.series.key().equals(version.series.key()) && isLeftBehind(other, version, rank));
  }

  private double stillNeeds(OpenVersion version) {
    var placed = version.pieces().stream().mapToLong(Piece::footprint).summaryStatistics();
    long laterToCome = version.slots().stream().filter(slot -> slot.put().more()).count();
    long absent = version.series.size() + laterToCome - placed.getCount();
    long whole =
        Math.max(
            version.firstSchema().globalBytes(),
            versions.newest(version.series.key()).map(Version::dataBytes).orElse(0L));
    return absent == 0
        ? 0
        : Math.max((double) absent * placed.getMax(), (double) (whole - placed.getSum()));
  }

  /** A put in flight will supersede a version, which can then be evicted. */
  private Duration patience(OpenVersion version) {
    Duration patience = Duration.ZERO;
    for (OpenVersion other : open.all()) {
      if (other.number != version.number && other.isBeingWritten()) {
        if (other.series.key().equals(version.series.key())) {
          return StoreException.UNTIL_DEADLINE;
        }
        if (versions.newest(other.series.key()).isPresent()) {
          patience = StoreException.BRIEFLY;
        }
      }
    }
    return patience;
  }

  private String describe(Pool pool, long need, long owed) {
    long memory = volumes.memoryBytes(pool);
    // Nothing that could be deleted stands in the way of a piece that is larger than memory.
    List<Holder> holders =
        Stream.concat(
                versions.protectedVersions().map(version -> holder(pool, version)),
                open.all().stream().map(version -> holder(pool, version)))
            .collect(
                groupingBy(Holder::description, LinkedHashMap::new, summingLong(Holder::bytes)))
            .entrySet()
            .stream()
            .map(each -> new Holder(each.getKey(), each.getValue()))
            .filter(holder -> holder.bytes > 0 && need <= memory)
            .sorted(Comparator.comparingLong(holder -> -holder.bytes))
            .toList();
    long capacity = need > memory ? memory : volumes.spec(pool.volume()).capacityBytes(pool.gpu());
    long free = Math.max(0, capacity - holders.stream().mapToLong(Holder::bytes).sum());
    String named =
        holders.stream()
            .limit(HOLDERS_NAMED)
            .map(holder -> "%s, %s".formatted(holder.description, format(holder.bytes)))
            .collect(joining("; "));
    int unnamed = holders.size() - HOLDERS_NAMED;
    return "it needs %s and %s has %s free of %s"
            .formatted(format(need), pool, format(free), format(capacity))
        + (holders.isEmpty()
            ? ""
            : " (%s%s)".formatted(named, unnamed > 0 ? "; and %d more".formatted(unnamed) : ""))
        + (owed > 0
            ? ". This rank is ahead, and %s is kept for the slower ranks.".formatted(format(owed))
            : ". Give the volume more memory"
                + (need > capacity ? "." : ", or delete or unpin a version."));
  }

  private Holder holder(Pool pool, Version version) {
    String newest = versions.isSuperseded(version) ? "the newest on disk" : "the newest";
    return new Holder(
        versions.isQueue(version.key())
            ? "the queue %s has items that wait to be taken".formatted(version.key())
            : "version %d of %s is %s"
                .formatted(version.number(), version.key(), version.pinned() ? "pinned" : newest),
        pieces.footprintIn(pool, version.pieces()));
  }

  private Holder holder(Pool pool, OpenVersion version) {
    return new Holder(
        "version %d of %s is being written".formatted(version.number, version.series.key()),
        pieces.footprintIn(pool, version.pieces()));
  }
}
