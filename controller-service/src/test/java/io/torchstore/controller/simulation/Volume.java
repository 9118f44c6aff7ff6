package io.torchstore.controller.simulation;

import io.torchstore.controller.catalog.Move;
import io.torchstore.controller.catalog.Outcome;
import io.torchstore.controller.catalog.Piece;
import io.torchstore.wire.Checksums;
import io.torchstore.wire.VolumeRef;
import io.torchstore.wire.internal.Adopted;
import io.torchstore.wire.internal.FollowRequest;
import io.torchstore.wire.internal.SealedPiece;
import io.torchstore.wire.log.LogRecord;
import java.util.ArrayDeque;
import java.util.Deque;
import java.util.HashSet;
import java.util.List;
import java.util.Map;
import java.util.Optional;
import java.util.Set;
import java.util.TreeMap;
import java.util.TreeSet;
import java.util.function.Consumer;

/** Speaks a volume's side of the protocol. A piece's bytes are a record of who wrote them. */
final class Volume extends Network.Host {
  /** One attempt at a move. Those of one piece take turns. */
  private static final class MoveOrder {
    final Move move;
    String failure;

    MoveOrder(Move move) {
      this.move = move;
    }
  }

  final String id;
  final boolean hasDisk;
  final Map<Long, Write> sealed = new TreeMap<>();
  final Disk disk;
  long incarnation = 1;
  boolean running = true;

  private final World world;
  private final Network network;
  private final Leader leader;
  private final Map<Long, Write> reserved = new TreeMap<>();
  private final Set<Long> withoutVerdict = new TreeSet<>();
  private final Set<Long> leasesUsed = new HashSet<>();
  private final Map<Long, Deque<MoveOrder>> moves = new TreeMap<>();
  private Deque<Consumer<Volume>> stream;
  private boolean listIsOnItsWay;
  private long listsAnswered;

  Volume(World world, String id, boolean hasDisk) {
    this.world = world;
    this.network = world.network;
    this.leader = world.leader;
    this.id = id;
    this.hasDisk = hasDisk;
    disk = new Disk(world, this);
  }

  VolumeRef ref() {
    return VolumeRef.newBuilder().setId(id).setIncarnation(incarnation).build();
  }

  /** A message for this run of the process. */
  Runnable whileItRuns(Runnable action) {
    long then = incarnation;
    return () -> {
      if (running && incarnation == then) {
        action.run();
      }
    };
  }

  /** Does what it does of its own accord: connects, obeys an order, pulls and writes behind. */
  void work() {
    if (!running || paused) {
      return;
    }
    if (stream == null) {
      follow();
    }
    for (int orders = 0; orders < 3 && stream != null && !stream.isEmpty(); orders++) {
      stream.remove().accept(this);
    }
    moves.values().forEach(turns -> advance(turns.getFirst()));
    if (!network.faulty || network.oneIn(4)) {
      withoutVerdict.forEach(this::askIfGone);
    }
    if (!disk.stalled) {
      disk.writeBehind(network.faulty ? world.turnsAPiece : 1);
    }
    if (leader.catalog.heedsDisks() || network.oneIn(8)) {
      disk.sendReports();
    }
  }

  boolean isSettled() {
    return stream != null
        && stream.isEmpty()
        && stream.equals(leader.streams.get(id))
        && moves.isEmpty()
        && !(disk.hasNews() && leader.catalog.heedsDisks());
  }

  private void follow() {
    var opened = new ArrayDeque<Consumer<Volume>>();
    stream = opened;
    listIsOnItsWay = true;
    List<Long> onDisk = List.copyOf(disk.files.keySet());
    var follow = FollowRequest.newBuilder().addAllPieces(onDisk).setPiecesOnDisk(onDisk.size());
    sealed.keySet().stream().filter(piece -> !onDisk.contains(piece)).forEach(follow::addPieces);
    follow
        .getVolumeBuilder()
        .setRef(ref())
        .setNode(id)
        .addPoolsBuilder()
        .setCapacityBytes(world.capacityBytes)
        .setDiskBytes(hasDisk ? world.capacityBytes : 0);
    List<Long> holding = follow.getPiecesList();
    network.sendOnce(
        leader,
        () -> {
          if (!opened.equals(stream)) {
            return;
          }
          if (leader.apply(LogRecord.newBuilder().setRegister(follow)) instanceof Outcome.Refused) {
            opened.add(Volume::hangUp);
            return;
          }
          List<Long> unwanted =
              holding.stream().filter(piece -> !leader.catalog.belongsOn(piece, id)).toList();
          List<Move> moves = leader.catalog.movesTo(id);
          boolean heeded = leader.catalog.heedsDisks() || world.bug == Bug.RAISE_FORGETS_DISKS;
          opened.add(_ -> catchUp(holding, heeded ? onDisk : List.of(), unwanted, moves));
          leader.streams.put(id, opened);
        });
  }

  private void catchUp(
      List<Long> listed, List<Long> heeded, List<Long> unwanted, List<Move> moves) {
    listIsOnItsWay = false;
    listsAnswered++;
    if (world.bug != Bug.NO_CATCH_UP) {
      unwanted.forEach(this::free);
    }
    moves.forEach(this::adopt);
    disk.files.keySet().stream().filter(piece -> !heeded.contains(piece)).forEach(disk::report);
    if (!listed.containsAll(sealed.keySet())) {
      hangUp();
    }
  }

  /** The orders on their way are lost, and the controller notices later. */
  void hangUp() {
    Deque<Consumer<Volume>> ended = stream;
    VolumeRef then = ref();
    stream = null;
    network.sendOnce(
        leader,
        () -> {
          if (leader.streams.remove(id, ended)) {
            leader.apply(LogRecord.newBuilder().setAway(then));
          }
        });
  }

  void free(long piece) {
    reserved.remove(piece);
    sealed.remove(piece);
    disk.files.remove(piece);
  }

  void write(long piece, Write bytes) {
    if (leasesUsed.add(piece)) {
      reserved.put(piece, bytes);
    }
  }

  void endLeases() {
    reserved.clear();
  }

  private void keep(long piece, Write bytes, boolean durable) {
    sealed.put(piece, bytes);
    world.model.holdings.held(piece, id);
    if (durable && hasDisk && world.bug != Bug.NO_SYNC) {
      disk.sync(piece);
    }
    disk.report(piece);
  }

  void seal(Write put, long piece, Checksums checksums, Consumer<Outcome> tell) {
    if (reserved.containsKey(piece)) {
      keep(piece, reserved.remove(piece), put.kind().durable);
      withoutVerdict.add(piece);
    }
    var report =
        SealedPiece.newBuilder()
            .setPutId(put.id())
            .setPiece(piece)
            .setHeld(sealed.containsKey(piece))
            .setChecksums(checksums);
    long then = incarnation;
    network.send(
        leader,
        () -> {
          Outcome outcome = leader.apply(LogRecord.newBuilder().setSeal(report));
          boolean keep = !(outcome instanceof Outcome.Refused) && leader.catalog.hasPiece(piece);
          network.send(
              this,
              () -> {
                if (running && incarnation == then) {
                  if (!keep) {
                    free(piece);
                  }
                  withoutVerdict.remove(piece);
                  tell.accept(outcome);
                }
              });
        });
  }

  private void askIfGone(long piece) {
    network.send(
        leader,
        () -> {
          boolean gone = leader.catalog.isFreed(piece);
          network.send(
              this,
              () -> {
                withoutVerdict.remove(piece);
                if (gone) {
                  free(piece);
                }
              });
        });
  }

  void adopt(Move move) {
    moves.computeIfAbsent(move.piece().id(), _ -> new ArrayDeque<>()).add(new MoveOrder(move));
  }

  private void advance(MoveOrder incoming) {
    Piece piece = incoming.move.piece();
    if (incoming.failure == null) {
      Optional<Write> pulled =
          world.anyCopyOf(piece.id()).filter(_ -> !network.faulty || !network.oneIn(12));
      pulled.ifPresent(bytes -> keep(piece.id(), bytes, piece.durable() || bytes.kind().durable));
      incoming.failure = pulled.isPresent() ? "" : "no holder answers";
    }
    var report = Adopted.newBuilder().setVolume(id).setFailure(incoming.failure);
    report.getOrderBuilder().setMove(incoming.move.id()).setPiece(piece.id());
    long listsBefore = listsAnswered;
    network.send(
        leader,
        () -> {
          leader.apply(LogRecord.newBuilder().setAdopted(report));
          boolean keep = leader.catalog.belongsOn(piece.id(), id);
          network.send(
              this,
              () -> {
                if (keep || (!listIsOnItsWay && listsAnswered == listsBefore)) {
                  finish(incoming, keep);
                }
              });
        });
  }

  private void finish(MoveOrder incoming, boolean keep) {
    long piece = incoming.move.piece().id();
    Deque<MoveOrder> turns = moves.get(piece);
    if (turns != null && turns.remove(incoming)) {
      moves.values().removeIf(Deque::isEmpty);
      if (!keep) {
        free(piece);
      }
      disk.report(piece);
    }
  }

  /** Until the catalog hears, it counts on what the volume had. */
  void crash(boolean losesDisk) {
    if (!running) {
      return;
    }
    running = false;
    hangUp();
    reserved.clear();
    sealed.clear();
    moves.clear();
    withoutVerdict.clear();
    disk.crash(losesDisk);
    world.model.holdings.struck(id, disk.files.keySet());
  }

  void restart() {
    if (!running) {
      running = true;
      incarnation++;
      sealed.putAll(disk.files);
    }
  }
}
