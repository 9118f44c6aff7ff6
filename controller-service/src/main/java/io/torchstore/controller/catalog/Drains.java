package io.torchstore.controller.catalog;

import static io.torchstore.protocol.Sizes.format;

import io.torchstore.controller.placement.Pool;
import io.torchstore.protocol.StoreException;
import io.torchstore.wire.ErrorCode;
import java.util.Collection;
import java.util.Comparator;
import java.util.HashMap;
import java.util.LinkedHashMap;
import java.util.List;
import java.util.Map;
import java.util.Optional;
import java.util.Set;

/** Empties the volumes that are draining. Owns the moves under way, and what holds a drain up. */
final class Drains {
  private static final int MOVES_FROM_A_VOLUME = 16;
  private static final long RETRY_MILLIS = 2000;

  private final Pieces pieces;
  private final Versions versions;
  private final Puts puts;
  private final Changes changes;
  private final Map<Long, Move> byPiece = new LinkedHashMap<>();
  private final Map<String, String> obstacles = new HashMap<>();
  private final Map<String, Long> pausedUntilMillis = new HashMap<>();
  private long lastMove;

  Drains(Pieces pieces, Versions versions, Puts puts, Changes changes) {
    this.pieces = pieces;
    this.versions = versions;
    this.puts = puts;
    this.changes = changes;
  }

  void set(String volume, boolean draining) {
    if (!pieces.hasVolume(volume)) {
      throw new StoreException(
          ErrorCode.KEY_NOT_FOUND, "there is no volume \"%s\"".formatted(volume));
    }
    pieces.setDraining(volume, draining);
  }

  /** A report of an attempt that was called off changes nothing. */
  void finish(Command.Adopted report, long nowMillis) {
    Move move = byPiece.get(report.piece());
    if (move == null || move.id() != report.move()) {
      return;
    }
    byPiece.remove(report.piece());
    if (report.failure().isEmpty()) {
      pieces.settle(move.piece(), move.to());
      obstacles.remove(move.from());
    } else {
      pieces.giveBack(move.to(), move.piece());
      obstacles.put(
          move.from(), "%s could not take a piece: %s".formatted(move.to(), report.failure()));
      pausedUntilMillis.put(move.from(), nowMillis + RETRY_MILLIS);
    }
    changes.madeWay();
  }

  /** Follows every command, since any may end a move or make room for one. */
  void advance(long nowMillis) {
    pausedUntilMillis.values().removeIf(until -> until <= nowMillis);
    obstacles.keySet().retainAll(pieces.draining());
    callOffPointless();
    for (String volume : List.copyOf(pieces.draining())) {
      if (!pieces.isAway(volume)) {
        startMoves(volume);
      } else if (pieces.keptBy(volume).isEmpty()) {
        pieces.retire(volume);
      } else {
        obstacles.put(volume, "the controller has lost touch with it");
      }
    }
  }

  private void callOffPointless() {
    for (Move move : List.copyOf(byPiece.values())) {
      String target = move.to().volume();
      if (!pieces.isRegistered(target, move.toIncarnation())) {
        byPiece.remove(move.piece().id());
      } else if (!pieces.keptBy(move.from()).contains(move.piece().id())
          || !pieces.draining().contains(move.from())
          || pieces.draining().contains(target)
          || pieces.isAway(target)) {
        byPiece.remove(move.piece().id());
        pieces.giveBack(move.to(), move.piece());
        changes.madeWay();
      }
    }
  }

  private void startMoves(String volume) {
    Set<Long> unsealed = puts.unsealedPieces();
    while (!pausedUntilMillis.containsKey(volume) && movesFrom(volume) < MOVES_FROM_A_VOLUME) {
      Optional<Piece> next =
          pieces.keptBy(volume).stream()
              .filter(id -> !byPiece.containsKey(id) && !unsealed.contains(id))
              .findFirst()
              .flatMap(pieces::find);
      if (next.isEmpty() || !(start(next.get(), volume) || makeRoom(next.get(), volume))) {
        return;
      }
    }
  }

  private long movesFrom(String volume) {
    return byPiece.values().stream().filter(move -> move.from().equals(volume)).count();
  }

  /** Host memory, emptiest first. */
  private List<Pool> targets() {
    return pieces.pools().stream()
        .filter(pool -> !pool.onGpu())
        .sorted(Comparator.comparingLong(pool -> -pieces.freeBytes(pool)))
        .toList();
  }

  private boolean start(Piece piece, String from) {
    List<Pool> targets = targets();
    if (targets.isEmpty() || pieces.freeBytes(targets.getFirst()) < piece.footprint()) {
      return false;
    }
    Pool to = targets.getFirst();
    pieces.take(to, piece);
    obstacles.remove(from);
    if (piece.footprint() == 0) {
      pieces.settle(piece, to);
    } else {
      var move = new Move(++lastMove, piece, from, to, pieces.volume(to.volume()).incarnation());
      byPiece.put(piece.id(), move);
      changes.moving(move);
    }
    return true;
  }

  /** Older versions yield as they do to a put: first those that would have to move too. */
  private boolean makeRoom(Piece piece, String from) {
    List<Pool> targets = targets();
    if (targets.isEmpty()) {
      obstacles.put(from, "no other volume can take its pieces. Add one.");
      return false;
    }
    List<Version> victims =
        versions.evictable(pieces.homeOf(piece).orElseThrow(), Optional.empty(), 1);
    for (int i = 0; victims.isEmpty() && i < targets.size(); i++) {
      victims = enoughToEvict(targets.get(i), piece.footprint());
    }
    if (victims.isEmpty()) {
      Pool best = targets.getFirst();
      obstacles.put(
          from,
          ("a piece needs %s, and %s, the emptiest, has %s free. Add a volume, or delete or unpin"
                  + " a version.")
              .formatted(format(piece.footprint()), best, format(pieces.freeBytes(best))));
    }
    victims.forEach(victim -> versions.remove(victim, Census.Removal.SPACE));
    callOffPointless();
    return !victims.isEmpty();
  }

  private List<Version> enoughToEvict(Pool pool, long bytes) {
    long missing = bytes - pieces.freeBytes(pool);
    List<Version> victims = versions.evictable(pool, Optional.empty(), missing);
    long freed = victims.stream().mapToLong(each -> pieces.footprintIn(pool, each.pieces())).sum();
    return freed >= missing ? victims : List.of();
  }

  long nextRetryMillis() {
    return pausedUntilMillis.values().stream().min(Long::compare).orElse(Version.NEVER);
  }

  Collection<Move> moves() {
    return byPiece.values();
  }

  boolean isMovingTo(long piece, String volume) {
    Move move = byPiece.get(piece);
    return move != null && move.to().volume().equals(volume);
  }

  String obstacle(String volume) {
    return pieces.keptBy(volume).isEmpty() ? "" : obstacles.getOrDefault(volume, "");
  }
}
