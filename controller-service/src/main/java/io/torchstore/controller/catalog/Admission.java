package io.torchstore.controller.catalog;

import static io.torchstore.protocol.Sizes.format;
import static java.util.stream.Collectors.joining;

import io.torchstore.controller.placement.Hints;
import io.torchstore.controller.placement.Placement;
import io.torchstore.controller.placement.Pool;
import io.torchstore.protocol.Limits;
import io.torchstore.protocol.StoreException;
import io.torchstore.wire.ErrorCode;
import java.time.Duration;
import java.util.ArrayList;
import java.util.Comparator;
import java.util.List;
import java.util.Optional;
import java.util.stream.IntStream;
import java.util.stream.Stream;

/** Decides where a piece goes and what must yield to it. It changes nothing. */
final class Admission {
  private static final int HOLDERS_NAMED = 4;

  record Room(Pool pool, List<Version> evict, List<OpenVersion> drop) {}

  private record Holder(String description, long bytes) {}

  private final Pieces pieces;
  private final Versions versions;
  private final OpenVersions open;

  Admission(Pieces pieces, Versions versions, OpenVersions open) {
    this.pieces = pieces;
    this.versions = versions;
    this.open = open;
  }

  Room roomFor(OpenVersion version, int rank, long sizeBytes, Hints hints) {
    checkNotAway(hints);
    List<Pool> pools = Placement.candidates(hints, pieces.pools(), pieces::freeBytes);
    long need = Limits.footprint(sizeBytes);
    long owed = need == 0 ? 0 : owedToSlowerRanks(version, rank);
    for (Pool pool : pools) {
      Optional<Room> room = roomIn(pool, need + owed, version, rank);
      if (room.isPresent()) {
        return room.get();
      }
    }
    Pool roomiest =
        pools.stream().max(Comparator.comparingLong(pieces::capacityBytes)).orElseThrow();
    boolean couldFit = need <= pieces.capacityBytes(roomiest);
    throw new StoreException(
        ErrorCode.STORE_FULL,
        describe(roomiest, need, owed),
        !couldFit ? Duration.ZERO : owed > 0 ? StoreException.UNTIL_DEADLINE : patience(version));
  }

  /** An offered piece stays where it is. */
  Room roomFor(Offer offer, Hints hints) {
    String id = offer.writer().id();
    if (pieces.hasVolume(id)) {
      throw StoreException.invalid("an offer cannot take the id of volume " + id);
    }
    return new Room(new Pool(id, hints.gpu()), List.of(), List.of());
  }

  private void checkNotAway(Hints hints) {
    String only = hints.onlyVolume();
    boolean chosen = pieces.isAway(only) || pieces.draining().contains(only);
    if (chosen || (pieces.pools().isEmpty() && !pieces.volumes().isEmpty())) {
      boolean drains = chosen ? !pieces.isAway(only) : !pieces.draining().isEmpty();
      String which =
          chosen ? "volume %s, which the strategy chose".formatted(only) : "every volume";
      throw new StoreException(
          ErrorCode.UNAVAILABLE,
          (drains ? "a drain has closed " : "the controller has lost touch with ") + which,
          StoreException.BRIEFLY);
    }
  }

  private Optional<Room> roomIn(Pool pool, long bytes, OpenVersion version, int rank) {
    long missing = bytes - pieces.freeBytes(pool);
    if (missing <= 0) {
      return Optional.of(new Room(pool, List.of(), List.of()));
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
    return missing <= 0 ? Optional.of(new Room(pool, evict, drop)) : Optional.empty();
  }

  /** Whether an older version of the key is idle and will not be finished, by every sign. */
  private boolean isLeftBehind(OpenVersion older, OpenVersion version, int rank) {
    // Ranks fill the versions of a series in order, so none can be passed over for a later one.
    if (older.number >= version.number
        || older.series.equals(version.series)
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
    long absent = version.series.size() - placed.getCount();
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
    List<Holder> holders =
        Stream.concat(
                versions.protectedVersions().map(version -> holder(pool, version)),
                open.all().stream().map(version -> holder(pool, version)))
            .filter(holder -> holder.bytes > 0)
            .sorted(Comparator.comparingLong(holder -> -holder.bytes))
            .toList();
    long capacity = pieces.capacityBytes(pool);
    long free = capacity - holders.stream().mapToLong(Holder::bytes).sum();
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
    return new Holder(
        "version %d of %s is %s"
            .formatted(version.number(), version.key(), version.pinned() ? "pinned" : "the newest"),
        pieces.footprintIn(pool, version.pieces()));
  }

  private Holder holder(Pool pool, OpenVersion version) {
    return new Holder(
        "version %d of %s is being written".formatted(version.number, version.series.key()),
        pieces.footprintIn(pool, version.pieces()));
  }
}
