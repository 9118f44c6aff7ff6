package io.torchstore.controller.simulation;

import io.torchstore.controller.catalog.Checksums;
import io.torchstore.controller.catalog.Command;
import io.torchstore.controller.catalog.Instance;
import io.torchstore.controller.catalog.KeyName;
import io.torchstore.controller.catalog.Outcome;
import io.torchstore.controller.catalog.Piece;
import io.torchstore.controller.catalog.Put;
import io.torchstore.controller.catalog.Shard;
import io.torchstore.controller.catalog.Writer;
import io.torchstore.controller.placement.Hints;
import io.torchstore.protocol.StoreException;
import io.torchstore.protocol.layout.BlobId;
import java.util.HashMap;
import java.util.List;
import java.util.Map;
import java.util.Optional;
import java.util.OptionalLong;
import java.util.Set;
import java.util.function.Consumer;

/** A writer, which puts step after step. It sends its last request again whenever it is prodded. */
final class Rank extends Network.Host {
  final Writer writer;
  private final World world;
  private final KeyName key;
  private final boolean durable;
  private final Shard shard;

  /** By piece: the run of its volume that the catalog named. A later one refuses the write. */
  private final Map<Long, Long> incarnations = new HashMap<>();

  private long step;
  private Put put;
  private long beganAt;
  private Outcome.Opened opened;
  private int prods;

  Rank(World world, KeyName key, Writer writer, boolean durable) {
    this.world = world;
    this.key = key;
    this.writer = writer;
    this.durable = durable;
    shard = World.shardOf(writer);
  }

  private String clientId() {
    return writer.run() + "/" + writer.rank();
  }

  void prod() {
    if (paused) {
      return;
    }
    if (put == null) {
      put =
          new Put(
              world.newId(), key, writer, OptionalLong.of(world.bug == Bug.STEPS_MIX ? 0 : step));
      beganAt = world.model.now();
      opened = null;
      prods = 0;
    }
    if (++prods > 10) {
      Command abandon = new Command.Abandon(put, Instance.UNKNOWN);
      world.network.send(world.leader, () -> world.leader.apply(abandon));
      end(world.network.oneIn(2));
    } else if (opened == null) {
      open();
    } else {
      writeAndSeal();
    }
  }

  private void open() {
    var hints = new Hints(Set.of(world.network.any(world.volumes).id), "", "", "", false, false);
    var open =
        new Command.Open(
            put,
            Instance.UNKNOWN,
            false,
            clientId(),
            BlobId.of(shard.layout),
            List.of(shard.schema, shard.layout),
            0,
            "",
            0,
            durable,
            hints,
            Optional.empty(),
            Checksums.NONE);
    Consumer<Outcome> tell = hearing();
    world.network.send(
        world.leader,
        () -> {
          Outcome outcome = world.leader.apply(open);
          if (outcome instanceof Outcome.Opened(long _, Piece piece)) {
            incarnations.putIfAbsent(
                piece.id(), world.leader.catalog.volume(piece.pool().volume()).incarnation());
          }
          tell.accept(outcome);
        });
  }

  private void writeAndSeal() {
    Piece piece = opened.piece();
    Volume volume = world.volume(piece.pool().volume());
    if (volume.incarnation != incarnations.get(piece.id())) {
      return;
    }
    Model.Bytes bytes = bytes();
    String id = put.id();
    Consumer<Outcome> tell = hearing();
    world.network.send(
        volume,
        volume.whileItRuns(() -> {
          volume.write(piece.id(), bytes);
          world.network.send(volume, volume.whileItRuns(() -> volume.seal(id, piece, tell)));
        }));
  }

  private Model.Bytes bytes() {
    return new Model.Bytes(writer.run(), writer.size(), step, writer.rank());
  }

  /** Sends an answer back to the put that is under way now. */
  private Consumer<Outcome> hearing() {
    Put asking = put;
    return outcome ->
        world.network.send(
            this,
            () -> {
              if (asking.equals(put)) {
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
          opened = answer;
          writeAndSeal();
        }
      }
      case Outcome.Replicating _ -> {}
      case Outcome.Done _ -> {
        world.model.putDone(key, bytes(), opened.version(), opened.piece(), beganAt);
        end(true);
      }
      case Outcome.Refused(StoreException refusal) -> {
        if (refusal.patience().isZero()) {
          end(world.network.oneIn(2));
        }
      }
    }
  }

  private void end(boolean movesOn) {
    step += movesOn ? 1 : 0;
    put = null;
  }

  void die() {
    put = null;
    world.network.send(world.leader, () -> world.leader.apply(new Command.ClientGone(clientId())));
  }
}
