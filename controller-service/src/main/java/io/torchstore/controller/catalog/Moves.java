package io.torchstore.controller.catalog;

import static io.torchstore.protocol.Sizes.format;

import io.torchstore.controller.catalog.Home.Stage;
import io.torchstore.controller.placement.Pool;
import java.util.Collections;
import java.util.Comparator;
import java.util.List;
import java.util.Map;
import java.util.NavigableSet;
import java.util.Objects;
import java.util.Optional;
import java.util.TreeMap;
import java.util.function.Predicate;
import java.util.stream.Stream;

/**
 * Brings each piece to as many volumes as it should have, and off those that are leaving: for a
 * put, a repair or a drain. Owns its place in the round of such pieces, and what holds moves up.
 */
final class Moves {
  /** A put's replicas do not wait for this. */
  private static final int MOVES_FROM_A_VOLUME = 16;

  /** Bounds the work of one command, however many pieces are waiting. */
  private static final int PIECES_AT_A_TIME = 32;

  private static final long PAUSE_MILLIS = 500;
  private static final long SHUN_MILLIS = 30_000;

  /** By the volume that a piece was to come from. */
  final Map<String, String> obstacles = new TreeMap<>();

  final Map<String, Long> pausedUntilMillis = new TreeMap<>();

  /** Volumes that could not take a piece, and are tried last. */
  final Map<String, Long> shunnedUntilMillis = new TreeMap<>();

  long lastMove;
  long lastTended;

  /** How many pieces are yet to be looked at since something last changed. */
  int unseen;

  private final Volumes volumes;
  private final Pieces pieces;
  private final Versions versions;
  private final Changes changes;

  Moves(Volumes volumes, Pieces pieces, Versions versions, Changes changes) {
    this.volumes = volumes;
    this.pieces = pieces;
    this.versions = versions;
    this.changes = changes;
  }

  /**
   * Returns whether the move was under way. A report of one that was called off changes nothing.
   */
  boolean finish(Command.Adopted report, long nowMillis) {
    Piece piece = pieces.find(report.piece()).orElse(null);
    for (Home home : piece == null ? List.<Home>of() : pieces.homes(piece)) {
      if (piece != null && home.is(Stage.MOVING) && home.move() == report.move()) {
        finish(piece, home, report.failure(), nowMillis);
        return true;
      }
    }
    return false;
  }

  private void finish(Piece piece, Home home, String failure, long nowMillis) {
    if (failure.isEmpty()) {
      pieces.settle(piece, new Home(home.pool(), Stage.HELD));
      obstacles.remove(home.from());
      leaveWhereReplaced(piece);
    } else {
      pieces.leave(piece, home);
      obstacles.put(home.from(), "%s could not take a piece: %s".formatted(home.pool(), failure));
      pausedUntilMillis.put(home.from(), nowMillis + PAUSE_MILLIS);
      shunnedUntilMillis.put(home.volume(), nowMillis + SHUN_MILLIS);
    }
    changes.madeWay();
    lookAgain();
  }

  /** Follows a change in the volume's state. */
  void reconsider(String volume) {
    pieces.reclassify(volume);
    for (Piece piece : volumes.isUp(volume) ? List.<Piece>of() : pieces.on(volume)) {
      pieces.homeOn(volume, piece).filter(Home::isEmpty).ifPresent(it -> pieces.leave(piece, it));
    }
    obstacles.remove(volume);
    changes.madeWay();
    lookAgain();
  }

  void lookAgain() {
    unseen = pieces.untended().size();
  }

  /** Returns whether a pause has ended. */
  boolean endPauses(long nowMillis) {
    shunnedUntilMillis.values().removeIf(until -> until <= nowMillis);
    boolean ended = pausedUntilMillis.values().removeIf(until -> until <= nowMillis);
    if (ended) {
      lookAgain();
    }
    return ended;
  }

  /** Follows every command, since any may make room for a move. */
  void advance() {
    NavigableSet<Long> waiting = pieces.untended();
    for (int left = Math.min(PIECES_AT_A_TIME, waiting.size());
        left > 0 && !waiting.isEmpty();
        left--) {
      lastTended = Objects.requireNonNullElse(waiting.higher(lastTended), waiting.first());
      Piece piece = pieces.find(lastTended).orElseThrow();
      List<Home> before = pieces.homes(piece);
      String obstacle = tend(piece, false);
      for (Home home : obstacle.isEmpty() ? List.<Home>of() : pieces.held(piece)) {
        if (volumes.draining.contains(home.volume())) {
          obstacles.put(home.volume(), obstacle);
        }
      }
      unseen = pieces.homes(piece).equals(before) ? Math.max(0, unseen - 1) : waiting.size();
    }
    unseen = Math.min(unseen, waiting.size());
  }

  /** A move's report is a command too, so only a round with none under way needs a Tick. */
  long nextDeadlineMillis(long nowMillis) {
    return unseen > 0 && !pieces.anyMoving()
        ? nowMillis
        : pausedUntilMillis.isEmpty() ? Version.NEVER : Collections.min(pausedUntilMillis.values());
  }

  /** Starts the moves that the piece needs. Returns why it cannot have them all, or nothing. */
  String tend(Piece piece, boolean forPut) {
    dropNeedless(piece);
    leaveWhereReplaced(piece);
    while (staying(piece, home -> !home.is(Stage.PROMISED)) < pieces.wanted(piece.footprint())) {
      List<String> sources =
          pieces.held(piece).stream().map(Home::volume).filter(id -> !volumes.isAway(id)).toList();
      if (sources.isEmpty()) {
        return "the controller has lost touch with the volume that holds it";
      }
      Optional<String> source =
          sources.stream()
              .filter(id -> !pausedUntilMillis.containsKey(id))
              .filter(id -> forPut || pieces.movesFrom(id) < MOVES_FROM_A_VOLUME)
              .min(Comparator.comparingInt(pieces::movesFrom));
      if (source.isEmpty()) {
        return "";
      }
      List<Pool> targets = targets(piece);
      Optional<Pool> target = promised(piece).or(() -> withRoom(targets, piece));
      if (target.isPresent()) {
        start(piece, source.get(), target.get());
      } else if (!makeRoom(piece, targets)) {
        return whyNoRoom(piece, targets);
      }
    }
    return "";
  }

  private long staying(Piece piece, Predicate<Home> which) {
    return pieces.homes(piece).stream()
        .filter(home -> which.test(home) && volumes.isStaying(home.volume()))
        .count();
  }

  /** As when a drain is cancelled, or a volume returns. */
  private void dropNeedless(Piece piece) {
    for (Home home : pieces.homes(piece).reversed()) {
      if (home.isEmpty() && staying(piece, _ -> true) > pieces.wanted(piece.footprint())) {
        pieces.leave(piece, home);
        changes.madeWay();
      }
    }
  }

  /** Calls off the moves that a volume's pieces no longer need, now that it stays. */
  void keepOn(String volume) {
    pieces.on(volume).forEach(this::dropNeedless);
  }

  /** A drain ends even where too few volumes are left. An absent volume may yet return. */
  private void leaveWhereReplaced(Piece piece) {
    for (Home home : pieces.held(piece)) {
      if (volumes.isStaying(home.volume())) {
        continue;
      }
      long needed = pieces.wanted(piece.footprint());
      if (volumes.draining.contains(home.volume())) {
        long others = volumes.suiting(piece.durable()).filter(volumes::isStaying).count();
        needed = Math.min(needed, Math.max(1, others));
      }
      if (staying(piece, each -> each.is(Stage.HELD) && volumes.isUp(each.volume())) >= needed) {
        pieces.leave(piece, home);
      }
    }
  }

  private Optional<Pool> promised(Piece piece) {
    return pieces.homes(piece).stream()
        .filter(home -> home.is(Stage.PROMISED))
        .map(Home::pool)
        .findFirst();
  }

  private List<Pool> targets(Piece piece) {
    List<String> holders = pieces.homes(piece).stream().map(Home::volume).toList();
    return volumes.poolsBesides(holders, piece.durable()).stream()
        .sorted(Comparator.comparing(pool -> shunnedUntilMillis.containsKey(pool.volume())))
        .toList();
  }

  private Optional<Pool> withRoom(List<Pool> targets, Piece piece) {
    return targets.stream().filter(pool -> roomIn(pool) >= piece.footprint()).findFirst();
  }

  private long roomIn(Pool pool) {
    return Math.min(volumes.freeBytes(pool), volumes.memoryBytes(pool));
  }

  private void start(Piece piece, String from, Pool to) {
    pieces.settle(piece, new Home(to, Stage.MOVING, ++lastMove, from, false));
    obstacles.remove(from);
    changes.moving(new Move(lastMove, piece, to));
  }

  /** Older versions yield as they do to a put: first those that a drain would have to move too. */
  private boolean makeRoom(Piece piece, List<Pool> targets) {
    Stream<List<Version>> drained =
        pieces.held(piece).stream()
            .filter(home -> !targets.isEmpty() && volumes.draining.contains(home.volume()))
            .map(home -> versions.evictable(home.pool(), Optional.empty(), 1));
    List<Version> victims =
        Stream.concat(drained, targets.stream().map(pool -> enoughToEvict(pool, piece.footprint())))
            .filter(some -> !some.isEmpty())
            .findFirst()
            .orElse(List.of());
    victims.forEach(versions::evict);
    return !victims.isEmpty();
  }

  private List<Version> enoughToEvict(Pool pool, long bytes) {
    long missing = bytes - volumes.freeBytes(pool);
    List<Version> victims = versions.evictable(pool, Optional.empty(), missing);
    long freed = victims.stream().mapToLong(each -> pieces.footprintIn(pool, each.pieces())).sum();
    return freed >= missing && bytes <= volumes.memoryBytes(pool) ? victims : List.of();
  }

  private String whyNoRoom(Piece piece, List<Pool> targets) {
    if (targets.isEmpty()) {
      return "no other volume%s can take a piece. Add one."
          .formatted(piece.durable() ? " with a disk" : "");
    }
    Pool best = Collections.max(targets, Comparator.comparingLong(this::roomIn));
    return ("a piece needs %s, and %s, the emptiest, has %s free. Add a volume, or delete or unpin"
            + " a version.")
        .formatted(format(piece.footprint()), best, format(Math.max(0, roomIn(best))));
  }
}
