package io.torchstore.controller.catalog;

import java.util.ArrayList;
import java.util.Collection;
import java.util.HashMap;
import java.util.List;
import java.util.Map;
import java.util.Optional;
import java.util.function.Predicate;

/**
 * Knows which versions would outlast a crash, and so which of a key's older ones must stay. It
 * changes nothing. Each method takes the versions of one key, newest first.
 */
record Durability(Volumes volumes, Pieces pieces) {
  /** What a crash would need an older version for. They yield to a put in this order. */
  enum Need {
    NONE,
    BEING_WRITTEN,
    WRITTEN,
    ALWAYS
  }

  /** By number, for the few that have a need. */
  Map<Long, Need> needs(Collection<Version> newestFirst) {
    var needs = new HashMap<Long, Need>();
    beingWritten(newestFirst).ifPresent(it -> needs.put(it.number(), Need.BEING_WRITTEN));
    written(newestFirst).ifPresent(it -> needs.put(it.number(), Need.WRITTEN));
    durable(newestFirst)
        .forEach(it -> needs.put(it.number(), isLost(it) ? Need.WRITTEN : Need.ALWAYS));
    return needs;
  }

  /** The durable ones that no later durable one outlasts, newest first. */
  List<Version> durable(Collection<Version> newestFirst) {
    var kept = new ArrayList<Version>(0);
    long outlastedUntil = Long.MIN_VALUE;
    for (var each = newestFirst.iterator(); outlastedUntil < Version.NEVER && each.hasNext(); ) {
      Version version = each.next();
      if (version.expiresAtMillis() > outlastedUntil && version.isDurable()) {
        kept.add(version);
        // The disk of a lost one may yet return, but nothing can count on that.
        outlastedUntil = isLost(version) ? outlastedUntil : version.expiresAtMillis();
      }
    }
    return kept;
  }

  /** The newest that is not lost. A store with no disk promises none. */
  Optional<Version> survivor(Collection<Version> newestFirst) {
    return volumes.anyHasDisk()
        ? newestFirst.stream().filter(version -> !isLost(version)).findFirst()
        : Optional.empty();
  }

  /** A plain one that is on disk as a durable put would be, and can relieve the last of those. */
  Optional<Version> successor(Collection<Version> newestFirst) {
    return durable(newestFirst).stream()
        .findFirst()
        .flatMap(last ->
            newestFirst.stream()
                .filter(later -> canRelieve(last, later) && all(later, this::isOnAllItsDisks))
                .findFirst());
  }

  /** Whether write-behind is on its way to relieve that durable one. */
  boolean awaitsSuccessor(Version durable, Collection<Version> newestFirst) {
    return newestFirst.stream().anyMatch(later -> canRelieve(durable, later) && isDue(later));
  }

  private static boolean canRelieve(Version durable, Version later) {
    return later.number() > durable.number()
        && later.expiresAtMillis() >= durable.expiresAtMillis();
  }

  /** The newest that is on disk. */
  private Optional<Version> written(Collection<Version> newestFirst) {
    return newestFirst.stream().filter(this::isWritten).findFirst();
  }

  /**
   * The oldest after that one which is being written. Without it, a key that is put faster than its
   * disk writes would lose each version before its files are whole.
   */
  private Optional<Version> beingWritten(Collection<Version> newestFirst) {
    return newestFirst.stream()
        .takeWhile(version -> !isWritten(version))
        .filter(this::isDue)
        .reduce((_, older) -> older);
  }

  boolean isLost(Version version) {
    return pieces.lostCount() > 0 && version.pieces().stream().anyMatch(pieces::isLost);
  }

  private boolean isWritten(Version version) {
    return (version.isDurable() && !isLost(version))
        || all(
            version, piece -> pieces.held(piece).stream().anyMatch(home -> isOnDisk(piece, home)));
  }

  private boolean isDue(Version version) {
    return all(version, piece -> pieces.held(piece).stream().anyMatch(this::writesBehind));
  }

  private boolean writesBehind(Home home) {
    return volumes.spec(home.volume()).hasDisk() && !volumes.isAway(home.volume());
  }

  private boolean isOnAllItsDisks(Piece piece) {
    List<Home> homes = pieces.homes(piece);
    return homes.size() >= pieces.wanted(piece.footprint())
        && homes.stream().allMatch(home -> home.is(Home.Stage.HELD) && isOnDisk(piece, home));
  }

  private static boolean isOnDisk(Piece piece, Home home) {
    return piece.durable() || home.written();
  }

  /** Whether it has pieces with bytes, and all of those pass. */
  private static boolean all(Version version, Predicate<Piece> test) {
    boolean any = false;
    for (Piece piece : version.pieces()) {
      if (piece.offer().isPresent() || (piece.footprint() > 0 && !test.test(piece))) {
        return false;
      }
      any |= piece.footprint() > 0;
    }
    return any;
  }
}
