package io.torchstore.controller.simulation;

import io.torchstore.controller.catalog.Checksums;
import io.torchstore.controller.catalog.Command;
import io.torchstore.controller.catalog.Move;
import io.torchstore.controller.catalog.Outcome;
import io.torchstore.controller.catalog.Piece;
import io.torchstore.controller.catalog.VolumeSpec;
import io.torchstore.protocol.Limits;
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
  static final long CAPACITY_BYTES = 16L * Limits.PAGE_BYTES;

  /** One attempt at a move. Those of one piece take turns. */
  private static final class Adoption {
    final Move move;
    String failure;

    Adoption(Move move) {
      this.move = move;
    }
  }

  final String id;
  final boolean hasDisk;
  final Map<Long, Model.Bytes> sealed = new TreeMap<>();
  final Map<Long, Model.Bytes> disk = new TreeMap<>();
  long incarnation = 1;
  boolean running = true;

  private final World world;
  private final Network network;
  private final Leader leader;
  private final Map<Long, Model.Bytes> reserved = new TreeMap<>();
  private final Set<Long> withoutVerdict = new TreeSet<>();
  private final Set<Long> leasesUsed = new HashSet<>();
  private final Map<Long, Deque<Adoption>> adoptions = new TreeMap<>();
  private Deque<Consumer<Volume>> stream;
  private boolean listIsOnItsWay;
  private long listsAnswered;

  Volume(World world, String id, boolean hasDisk) {
    this.world = world;
    this.network = world.network;
    this.leader = world.leader;
    this.id = id;
    this.hasDisk = hasDisk;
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
    adoptions.values().forEach(turns -> advance(turns.getFirst()));
    if (!network.faulty || network.oneIn(4)) {
      withoutVerdict.forEach(this::askIfGone);
    }
    if (hasDisk && network.oneIn(4)) {
      disk.putAll(sealed);
    }
  }

  boolean isSettled() {
    return stream != null
        && stream.isEmpty()
        && stream.equals(leader.streams.get(id))
        && adoptions.isEmpty();
  }

  private void follow() {
    var opened = new ArrayDeque<Consumer<Volume>>();
    stream = opened;
    listIsOnItsWay = true;
    List<Long> holding = List.copyOf(sealed.keySet());
    var memory = new TreeMap<>(Map.of("", CAPACITY_BYTES));
    var spec =
        new VolumeSpec(id, incarnation, "", id, "", false, memory, hasDisk ? CAPACITY_BYTES : 0);
    network.sendOnce(
        leader,
        () -> {
          if (!opened.equals(stream)) {
            return;
          }
          if (leader.apply(new Command.Register(spec, holding, List.copyOf(disk.keySet())))
              instanceof Outcome.Refused) {
            opened.add(Volume::hangUp);
            return;
          }
          List<Long> unwanted =
              holding.stream().filter(piece -> !leader.catalog.belongsOn(piece, id)).toList();
          List<Move> moves = leader.catalog.movesTo(id);
          opened.add(_ -> catchUp(holding, unwanted, moves));
          leader.streams.put(id, opened);
        });
  }

  private void catchUp(List<Long> listed, List<Long> unwanted, List<Move> moves) {
    listIsOnItsWay = false;
    listsAnswered++;
    if (world.bug != Bug.NO_CATCH_UP) {
      unwanted.forEach(this::free);
    }
    moves.forEach(this::adopt);
    if (!listed.containsAll(sealed.keySet())) {
      hangUp();
    }
  }

  /** The orders on their way are lost, and the controller notices later. */
  void hangUp() {
    Deque<Consumer<Volume>> ended = stream;
    long then = incarnation;
    stream = null;
    network.sendOnce(
        leader,
        () -> {
          if (leader.streams.remove(id, ended)) {
            leader.apply(new Command.Away(id, then));
          }
        });
  }

  void free(long piece) {
    reserved.remove(piece);
    sealed.remove(piece);
    disk.remove(piece);
  }

  void write(long piece, Model.Bytes bytes) {
    if (leasesUsed.add(piece)) {
      reserved.put(piece, bytes);
    }
  }

  void endLeases() {
    reserved.clear();
  }

  private void keep(Piece piece, Model.Bytes bytes) {
    sealed.put(piece.id(), bytes);
    if (piece.durable() && world.bug != Bug.NO_SYNC) {
      disk.put(piece.id(), bytes);
    }
    world.model.held(piece.id(), id, disk.containsKey(piece.id()));
  }

  void seal(String put, Piece piece, Consumer<Outcome> tell) {
    if (reserved.containsKey(piece.id())) {
      keep(piece, reserved.remove(piece.id()));
      withoutVerdict.add(piece.id());
    }
    var report = new Command.Seal(put, piece.id(), sealed.containsKey(piece.id()), Checksums.NONE);
    long then = incarnation;
    network.send(
        leader,
        () -> {
          Outcome outcome = leader.apply(report);
          boolean keep =
              !(outcome instanceof Outcome.Refused) && leader.catalog.hasPiece(piece.id());
          network.send(
              this,
              () -> {
                if (running && incarnation == then) {
                  if (!keep) {
                    free(piece.id());
                  }
                  withoutVerdict.remove(piece.id());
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
    adoptions.computeIfAbsent(move.piece().id(), _ -> new ArrayDeque<>()).add(new Adoption(move));
  }

  private void advance(Adoption adoption) {
    Piece piece = adoption.move.piece();
    if (adoption.failure == null) {
      Optional<Model.Bytes> pulled =
          world.anyCopyOf(piece.id()).filter(_ -> !network.faulty || !network.oneIn(12));
      pulled.ifPresent(bytes -> keep(piece, bytes));
      adoption.failure = pulled.isPresent() ? "" : "no holder answers";
    }
    long listsBefore = listsAnswered;
    network.send(
        leader,
        () -> {
          leader.apply(new Command.Adopted(adoption.move.id(), piece.id(), adoption.failure));
          boolean keep = leader.catalog.belongsOn(piece.id(), id);
          network.send(
              this,
              () -> {
                if (keep || (!listIsOnItsWay && listsAnswered == listsBefore)) {
                  finish(adoption, keep);
                }
              });
        });
  }

  private void finish(Adoption adoption, boolean keep) {
    long piece = adoption.move.piece().id();
    Deque<Adoption> turns = adoptions.get(piece);
    if (turns != null && turns.remove(adoption)) {
      adoptions.values().removeIf(Deque::isEmpty);
      if (!keep) {
        free(piece);
      }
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
    adoptions.clear();
    withoutVerdict.clear();
    if (losesDisk) {
      disk.clear();
    }
    world.model.struck(id, disk.keySet());
  }

  void restart() {
    if (!running) {
      running = true;
      incarnation++;
      sealed.putAll(disk);
    }
  }
}
