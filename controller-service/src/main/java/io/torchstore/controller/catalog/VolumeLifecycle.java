package io.torchstore.controller.catalog;

import static java.util.Objects.requireNonNull;

import com.google.common.primitives.Longs;
import io.torchstore.controller.catalog.Home.Stage;
import io.torchstore.controller.placement.Pool;
import io.torchstore.protocol.StoreException;
import io.torchstore.wire.ErrorCode;
import java.time.Duration;
import java.util.List;
import java.util.Objects;

/** Decides what follows when a volume comes, goes, stays away, is drained or loses a piece. */
record VolumeLifecycle(
    Volumes volumes, Pieces pieces, Moves moves, Puts puts, Interruptions interruptions) {
  /** Long enough for the controller to notice that a volume has died. */
  private static final Duration UNTIL_AWAY = Duration.ofSeconds(30);

  void register(VolumeSpec volume, List<Long> holding, long nowMillis) {
    String id = volume.id();
    if (volumes.isRegistered(id, volume.incarnation())) {
      if (volumes.awaySinceMillis.remove(id) != null) {
        volumes.absent.remove(id);
        stays(id, nowMillis);
      }
      return;
    }
    if (volumes.has(id) && !volumes.isAway(id)) {
      throw new StoreException(
          ErrorCode.INVALID_INPUT,
          "another volume is registered as %s. Stop it, or choose another --id.".formatted(id),
          UNTIL_AWAY);
    }
    String reason = "volume %s restarted and lost a piece of it".formatted(id);
    forget(id, reason);
    volumes.add(volume);
    if (Objects.equals(volumes.retired.get(id), volume.incarnation())) {
      volumes.draining.add(id);
    }
    holding.forEach(piece -> pieces.find(piece).ifPresent(found -> takeBack(found, id)));
    interruptions.dropLost(reason);
    stays(id, nowMillis);
  }

  /** A piece's id never repeats and its bytes never change, so whoever has it has the right one. */
  private void takeBack(Piece piece, String volume) {
    long present = pieces.held(piece).stream().filter(home -> volumes.isUp(home.volume())).count();
    if (piece.offer().isEmpty()
        && volumes.spec(volume).memoryBytes().containsKey("")
        && (volumes.spec(volume).hasDisk() || !piece.durable() || pieces.isLost(piece))
        && present < pieces.wanted(piece.footprint())
        && pieces.homes(piece).stream().noneMatch(home -> home.is(Stage.WRITING))) {
      pieces.settle(piece, new Home(new Pool(volume, ""), Stage.HELD));
    }
  }

  private void forget(String id, String reason) {
    interruptions.dropWritingOn(id, reason);
    pieces.on(id).forEach(piece -> pieces.forget(piece, id));
    volumes.remove(id);
    moves.obstacles.remove(id);
  }

  void markAway(String id, long incarnation, long nowMillis) {
    if (volumes.isRegistered(id, incarnation) && !volumes.isAway(id)) {
      volumes.awaySinceMillis.put(id, nowMillis);
      changed(id, nowMillis);
    }
  }

  void drain(String id, boolean draining, long nowMillis) {
    if (!volumes.has(id)) {
      throw new StoreException(ErrorCode.KEY_NOT_FOUND, "there is no volume \"%s\"".formatted(id));
    }
    if (draining) {
      volumes.draining.add(id);
      changed(id, nowMillis);
    } else {
      volumes.draining.remove(id);
      stays(id, nowMillis);
    }
  }

  void lose(Command.Lose lose, long nowMillis) {
    if (!volumes.isRegistered(lose.volume(), lose.incarnation())) {
      return;
    }
    for (long id : lose.pieces()) {
      pieces
          .find(id)
          .ifPresent(piece ->
              pieces
                  .homeOn(lose.volume(), piece)
                  .filter(home -> home.is(Stage.HELD))
                  .ifPresent(home -> pieces.leave(piece, home)));
    }
    interruptions.dropLost("volume %s lost a piece of it".formatted(lose.volume()));
    moves.lookAgain();
    puts.replicateAll(nowMillis);
  }

  private void stays(String id, long nowMillis) {
    moves.keepOn(id);
    changed(id, nowMillis);
  }

  private void changed(String id, long nowMillis) {
    moves.reconsider(id);
    puts.replicateAll(nowMillis);
  }

  /**
   * Acts on the volumes that are away: their pieces are rebuilt, and at last they are forgotten.
   */
  void advance(Settings settings, long nowMillis) {
    for (String id : List.copyOf(volumes.awaySinceMillis.keySet())) {
      if (absentAtMillis(id, settings) <= nowMillis) {
        volumes.absent.add(id);
        changed(id, nowMillis);
      }
      boolean emptied = !volumes.isStaying(id) && pieces.idsOn(id).isEmpty();
      if (emptied || lostAtMillis(id, settings) <= nowMillis) {
        if (volumes.draining.contains(id)) {
          volumes.retired.put(id, volumes.spec(id).incarnation());
        }
        String reason = "volume %s was lost with a piece of it".formatted(id);
        forget(id, reason);
        interruptions.dropLost(reason);
        moves.lookAgain();
      }
    }
  }

  long nextDeadlineMillis(Settings settings) {
    long next = Version.NEVER;
    for (String id : volumes.awaySinceMillis.keySet()) {
      next = Longs.min(next, absentAtMillis(id, settings), lostAtMillis(id, settings));
    }
    return next;
  }

  private long absentAtMillis(String id, Settings settings) {
    return volumes.absent.contains(id)
        ? Version.NEVER
        : awaySinceMillis(id) + settings.repairAfterMillis();
  }

  /** A disk may come back at any time. */
  private long lostAtMillis(String id, Settings settings) {
    return volumes.spec(id).hasDisk()
        ? Version.NEVER
        : awaySinceMillis(id) + settings.lostAfterMillis();
  }

  private long awaySinceMillis(String id) {
    return requireNonNull(volumes.awaySinceMillis.get(id));
  }
}
