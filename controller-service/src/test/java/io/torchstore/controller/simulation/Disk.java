package io.torchstore.controller.simulation;

import io.torchstore.wire.internal.WrittenPieces;
import io.torchstore.wire.log.LogRecord;
import java.util.List;
import java.util.Map;
import java.util.Set;
import java.util.TreeMap;
import java.util.TreeSet;

/** A volume's files, its write-behind, and its reports of that. */
final class Disk {
  final Map<Long, Write> files = new TreeMap<>();

  /** Write-behind gets nowhere while it is. */
  boolean stalled;

  private final World world;
  private final Volume volume;
  private final Set<Long> unreported = new TreeSet<>();
  private long underWay;
  private int turns;

  Disk(World world, Volume volume) {
    this.world = world;
    this.volume = volume;
  }

  void sync(long piece) {
    files.put(piece, volume.sealed.get(piece));
    world.model.holdings.synced(piece, volume.id);
  }

  /** Goes on with the oldest piece that has no file. If that is freed, the work was in vain. */
  void writeBehind(int turnsAPiece) {
    long next =
        volume.sealed.keySet().stream().filter(id -> !files.containsKey(id)).findFirst().orElse(0L);
    turns = next == underWay ? turns + 1 : 1;
    underWay = next;
    if (volume.hasDisk && next != 0 && turns >= turnsAPiece) {
      sync(next);
      report(next);
    }
  }

  void report(long piece) {
    unreported.add(piece);
  }

  boolean hasNews() {
    return !unreported.isEmpty();
  }

  /** It is sent again until it is answered, which a catalog in format 1 does not do. */
  void sendReports() {
    boolean tooSoon = world.bug == Bug.WRITTEN_TOO_SOON && volume.hasDisk;
    unreported.retainAll((tooSoon ? volume.sealed : files).keySet());
    if (unreported.isEmpty()) {
      return;
    }
    List<Long> pieces = List.copyOf(unreported);
    var report = WrittenPieces.newBuilder().setVolume(volume.ref()).addAllPieces(pieces);
    unreported.clear();
    Runnable again = volume.whileItRuns(() -> unreported.addAll(pieces));
    world.network.sendOnce(
        world.leader,
        () -> {
          boolean arrives = world.leader.catalog.heedsDisks() && !world.network.loses();
          if (arrives) {
            world.leader.apply(LogRecord.newBuilder().setWritten(report));
          }
          if (!arrives || world.network.loses()) {
            again.run();
          }
        });
  }

  void crash(boolean isLost) {
    unreported.clear();
    if (isLost) {
      world.model.holdings.wiped(volume.id, files.keySet());
      files.clear();
    }
  }
}
