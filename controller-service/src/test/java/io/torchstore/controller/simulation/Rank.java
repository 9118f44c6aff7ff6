package io.torchstore.controller.simulation;

import com.google.protobuf.ByteString;
import io.torchstore.controller.catalog.Outcome;
import io.torchstore.controller.catalog.Piece;
import io.torchstore.controller.catalog.Records;
import io.torchstore.controller.catalog.Writer;
import io.torchstore.controller.simulation.Job.Identity;
import io.torchstore.controller.simulation.Job.Kind;
import io.torchstore.protocol.StoreException;
import io.torchstore.wire.AbandonRequest;
import io.torchstore.wire.Checksums;
import io.torchstore.wire.ErrorCode;
import io.torchstore.wire.OpenRequest;
import io.torchstore.wire.Put;
import io.torchstore.wire.RetractRequest;
import io.torchstore.wire.internal.GoneClient;
import io.torchstore.wire.log.LogRecord;
import java.util.BitSet;
import java.util.HashMap;
import java.util.List;
import java.util.Map;
import java.util.function.Consumer;

/** A writer, which puts step after step. It sends its last request again whenever it is prodded. */
final class Rank extends Network.Host {
  static final long SAME_VALUE = 7;

  final Job job;
  long step;
  boolean dead;

  /** A put of it that began in format 2 has been opened. */
  boolean isKnown;

  private final World world;
  private final Network network;
  private final int rank;
  private final String process;

  /** By piece: the run of its volume that the catalog named. A later one refuses the write. */
  private final Map<Long, Long> incarnations = new HashMap<>();

  private Write write;
  private Write offer;
  private Outcome.Opened opened;
  private BitSet exclusive = new BitSet();
  private int prods;
  private boolean owesRollback;
  private long rolledBackTo = Long.MIN_VALUE;
  private long lastDone;

  Rank(World world, Job job, int rank, long step) {
    this.world = world;
    this.network = world.network;
    this.job = job;
    this.rank = rank;
    this.step = step;
    process = job.start + "/" + rank;
  }

  void prod() {
    if (paused) {
      return;
    }
    if (write == null) {
      begin();
    }
    if (++prods > 10) {
      abandon();
      end(network.oneIn(2));
    } else if (opened == null) {
      open();
    } else {
      writeAndSeal();
    }
  }

  /** Now and then it puts an earlier step by mistake, or has a replica that differs. */
  private void begin() {
    if (offer != null && network.oneIn(2)) {
      var retract = RetractRequest.newBuilder().setRequestId(world.newId());
      retract.setKey(Leader.key(job.run.key())).getWriterBuilder().setId(offer.id());
      world.leader.send(LogRecord.newBuilder().setRetract(retract));
      offer = null;
    }
    long its = step - (network.faulty && !owesRollback && network.oneIn(16) ? 2 : 0);
    boolean holdsReplica = rank == 0 || !job.run.alternates() || its % 2 == 0;
    boolean differs =
        job.run.size() > 1
            && job.run.identity() != Identity.NONE
            && network.oneIn(job.run.alternates() ? 6 : 30);
    write =
        new Write(
            world.newId(),
            job,
            rank,
            its,
            job.rollbacks,
            job.takeOf(its),
            !holdsReplica ? 0 : SAME_VALUE + (differs ? 1L << 40 : 0),
            owesRollback,
            world.model.now(),
            world.leader.nowMillis);
    world.model.writers.begins(write);
    opened = null;
    prods = 0;
  }

  private Put put(Write write) {
    var put = Put.newBuilder().setId(write.id()).setKey(Leader.key(job.run.key()));
    put.setStep(write.step());
    if (job.run.size() > 1) {
      put.getWriterBuilder().setRun(job.run.name()).setRank(rank).setSize(job.run.size());
    }
    switch (job.run.identity()) {
      case NONE -> {}
      case SHARED -> put.setInstance(job.start);
      case PROCESSES ->
          put.setInstance(process).setAgeMillis(world.leader.nowMillis - job.bornMillis);
    }
    return put.build();
  }

  private void open() {
    Write asking = write;
    StateDict state = StateDict.of(asking);
    var open =
        OpenRequest.newBuilder()
            .setClientId(process)
            .setRollback(asking.saysRollback())
            .setLayout(state.layoutHash())
            .addAllBlobs(List.of(state.schema(), state.layout()))
            .setTtlMillis(asking.kind().ttlMillis)
            .setDurable(asking.kind().durable);
    open.getPlacementBuilder().addLocalVolumes(network.any(job.run.near()).id);
    if (asking.kind() == Kind.OFFERED) {
      open.setChecksums(checksums(new BitSet()));
      open.getOfferBuilder().setOffer(state.layoutHash()).getRefBuilder().setId(asking.id());
    }
    Consumer<Outcome> tell = hearing();
    network.send(
        world.leader,
        () -> {
          if (!hasLapsed(asking)) {
            world.leader.open(
                open.setPut(put(asking)).build(), answer -> notePlace(asking, answer), tell);
          }
        });
  }

  /** A call does not outlast its process, nor the time that loading a checkpoint takes. */
  private boolean hasLapsed(Write asking) {
    return dead || asking.rollbacks() < job.rollbacks || (asking.saysRollback() && !owesRollback);
  }

  private void notePlace(Write asking, Outcome.Opened answer) {
    Piece piece = answer.piece();
    world.model.placed(asking, answer.version(), piece.id());
    if (asking.kind() != Kind.OFFERED) {
      incarnations.putIfAbsent(
          piece.id(), world.leader.catalog.volume(piece.pool().volume()).incarnation());
    }
    if (asking.equals(write) && opened == null && job.run.size() > 1) {
      Writer writer = Records.member(put(asking).getWriter());
      exclusive = world.leader.catalog.exclusiveBoxes(job.run.key(), writer, piece);
    }
  }

  private Checksums checksums(BitSet omitted) {
    var checksums = Checksums.newBuilder().setOmitted(ByteString.copyFrom(omitted.toByteArray()));
    if (!omitted.get(0)) {
      checksums.addValues(1);
    }
    if (!omitted.get(1) && write.replica() != 0) {
      checksums.addValues(write.replica());
    }
    return checksums.build();
  }

  private void writeAndSeal() {
    long piece = opened.piece().id();
    Volume volume = world.volume(opened.piece().pool().volume());
    if (volume.incarnation != incarnations.get(piece)) {
      return;
    }
    Write bytes = write;
    Checksums checksums = checksums(exclusive);
    Consumer<Outcome> tell = hearing();
    network.send(
        volume,
        volume.whileItRuns(() -> {
          volume.write(piece, bytes);
          network.send(
              volume, volume.whileItRuns(() -> volume.seal(bytes, piece, checksums, tell)));
        }));
  }

  /** Sends an answer back to the put that is under way now. */
  private Consumer<Outcome> hearing() {
    Write asking = write;
    return outcome ->
        network.send(
            this,
            () -> {
              if (asking.equals(write)) {
                hear(outcome);
              }
            });
  }

  private void hear(Outcome outcome) {
    switch (outcome) {
      case Outcome.Opened answer -> {
        Model.require(
            opened == null || opened.piece().id() == answer.piece().id(), "a put was opened twice");
        if (opened == null) {
          goOn(answer);
        }
      }
      case Outcome.Replicating _ -> {}
      case Outcome.Done _ -> done();
      case Outcome.Stored _, Outcome.Taken _ -> Model.require(false, "a put got another's answer");
      case Outcome.Refused(StoreException refusal) -> {
        world.model.writers.refused(write, refusal);
        if (refusal.code() == ErrorCode.SUPERSEDED && write.step() == step && network.oneIn(2)) {
          die();
        } else if (refusal.patience().isZero()) {
          end(network.oneIn(2));
        }
      }
    }
  }

  private void goOn(Outcome.Opened answer) {
    opened = answer;
    isKnown |= world.model.isFenced(write);
    world.model.writers.opened(write, answer.version());
    if (write.kind() == Kind.OFFERED) {
      offer = write;
      done();
    } else {
      writeAndSeal();
    }
  }

  /** A step may be put twice. */
  private void done() {
    world.model.putDone(write, opened.version(), opened.piece().id());
    owesRollback = false;
    lastDone = write.step();
    end(!network.faulty || !network.oneIn(12));
  }

  private void end(boolean movesOn) {
    step += movesOn && !owesRollback && write.step() == step ? 1 : 0;
    write = null;
  }

  private void abandon() {
    world.leader.send(
        LogRecord.newBuilder().setAbandon(AbandonRequest.newBuilder().setPut(put(write))));
  }

  boolean isPastItsRollback() {
    return !owesRollback && lastDone > rolledBackTo;
  }

  void rollBack(long to) {
    if (write != null) {
      abandon();
    }
    write = null;
    step = to;
    rolledBackTo = to;
    owesRollback = true;
  }

  void die() {
    if (!dead) {
      dead = true;
      paused = false;
      write = null;
      world.model.writers.died(job);
      world.leader.send(
          LogRecord.newBuilder().setClientGone(GoneClient.newBuilder().setClientId(process)));
    }
  }
}
