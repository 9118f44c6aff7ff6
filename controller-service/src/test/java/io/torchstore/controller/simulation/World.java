package io.torchstore.controller.simulation;

import io.torchstore.controller.catalog.Catalog;
import io.torchstore.controller.catalog.Command;
import io.torchstore.controller.catalog.KeyName;
import io.torchstore.controller.catalog.Piece;
import io.torchstore.controller.catalog.Shard;
import io.torchstore.controller.catalog.VolumeSpec;
import io.torchstore.controller.catalog.Writer;
import io.torchstore.controller.placement.Pool;
import java.util.ArrayList;
import java.util.HashSet;
import java.util.List;
import java.util.Map;
import java.util.Objects;
import java.util.Optional;
import java.util.Set;
import java.util.concurrent.ConcurrentHashMap;
import java.util.stream.IntStream;
import java.util.stream.Stream;

/** One seed's run: work and faults at random, and then calm, in which all must come right. */
final class World {
  private static final int STEPS = 2500;
  private static final List<KeyName> KEYS = List.of(new KeyName("", "a"), new KeyName("", "b"));
  private static final Map<List<Integer>, Shard> SHARDS = new ConcurrentHashMap<>();

  final Bug bug;
  final Network network;
  final Model model = new Model();
  final Leader leader;
  final List<Volume> volumes = new ArrayList<>();
  private final Reader reader = new Reader(this);
  private final List<Rank> ranks = new ArrayList<>();
  private final List<Runnable> deletes = new ArrayList<>();
  private final Set<Volume> known = new HashSet<>();
  private int lastId;

  World(long seed, Bug bug) {
    this.bug = bug;
    network = new Network(seed);
    leader = new Leader(bug, model);
    for (int each = 0; each < 5; each++) {
      volumes.add(new Volume(this, "v" + each, each < 3));
    }
  }

  static Shard shardOf(Writer writer) {
    return SHARDS.computeIfAbsent(
        List.of(writer.size(), writer.rank()),
        _ -> new Shard("w", writer.size(), writer.rank(), 1));
  }

  String newId() {
    return "id-" + ++lastId;
  }

  Volume volume(String id) {
    return volumes.get(id.charAt(1) - '0');
  }

  Optional<Model.Bytes> anyCopyOf(long piece) {
    return volumes.stream()
        .filter(each -> !each.paused)
        .map(each -> each.sealed.get(piece))
        .filter(Objects::nonNull)
        .findFirst();
  }

  void run() {
    for (int step = 0; step < STEPS; step++) {
      act();
      noteForgottenVolumes();
      if (step % 16 == 0) {
        checkHolders();
      }
    }
    calm();
    checkHolders();
    KEYS.forEach(reader::read);
    settle();
    Model.require(
        leader.catalog.census().piecesShort() == 0 || isCrowded(),
        "a lost replica was not rebuilt");
    KEYS.forEach(this::delete);
    settle();
    for (Volume volume : volumes) {
      Model.require(
          volume.sealed.isEmpty() && volume.disk.isEmpty(),
          "%s leaked %s",
          volume.id,
          volume.sealed.keySet());
      Model.require(
          leader.catalog.freeBytes(new Pool(volume.id, "")) == Volume.CAPACITY_BYTES,
          "the catalog leaked space on %s",
          volume.id);
    }
  }

  private boolean isCrowded() {
    return volumes.stream()
            .filter(each -> each.hasDisk && leader.catalog.freeBytes(new Pool(each.id, "")) == 0)
            .count()
        > 1;
  }

  private void act() {
    int dice = network.random.nextInt(1000);
    if (dice < 700) {
      network.deliverOne();
    } else if (dice < 850) {
      network.any(volumes).work();
    } else if (dice < 930) {
      startJobs();
      network.any(ranks).prod();
    } else if (dice < 945) {
      reader.read(network.any(KEYS));
    } else if (dice < 965) {
      leader.pass(network.random.nextLong(network.oneIn(30) ? 50_000 : 700));
      deletes.forEach(Runnable::run);
    } else if (dice < 990) {
      recover();
    } else {
      strike();
    }
  }

  private void startJobs() {
    while (ranks.size() < 3) {
      String run = newId();
      KeyName key = network.any(KEYS);
      int size = network.random.nextInt(1, 4);
      boolean durable = network.oneIn(3);
      IntStream.range(0, size)
          .forEach(rank -> ranks.add(new Rank(this, key, new Writer(run, rank, size), durable)));
    }
  }

  private List<Network.Host> hosts() {
    return Stream.of(volumes, ranks, List.of(leader, reader))
        .<Network.Host>flatMap(List::stream)
        .toList();
  }

  private void strike() {
    Volume volume = network.any(volumes);
    switch (network.random.nextInt(13)) {
      case 0 -> volume.crash(network.oneIn(3));
      case 1, 2 -> volume.hangUp();
      case 3 -> volume.endLeases();
      case 4, 5 -> network.any(hosts()).paused = true;
      case 6 -> failOver();
      case 7 -> leader.takeSnapshot();
      case 8, 9 -> killAJob();
      case 10 -> delete(network.any(KEYS));
      case 11 -> drain(network.oneIn(2) ? volume.id : "");
      default -> {
        if (network.oneIn(4)) {
          volumes.forEach(each -> each.crash(false));
          failOver();
        }
      }
    }
  }

  private void failOver() {
    leader.crash();
    volumes.forEach(Volume::hangUp);
  }

  private void killAJob() {
    startJobs();
    String run = network.any(ranks).writer.run();
    for (Rank rank : List.copyOf(ranks)) {
      if (rank.writer.run().equals(run)) {
        rank.paused = false;
        rank.die();
        ranks.remove(rank);
      }
    }
  }

  /** At most one at a time, so that enough are left for every replica. */
  private void drain(String id) {
    for (VolumeSpec each : leader.catalog.volumes()) {
      if (leader.catalog.isDraining(each.id())) {
        leader.apply(new Command.Drain(newId(), each.id(), false));
      }
    }
    leader.apply(new Command.Drain(newId(), id, true));
  }

  /** It is sent again as time passes, until it is answered. */
  private void delete(KeyName key) {
    Runnable acknowledge = model.deleteBegins(key);
    String id = newId();
    var send =
        new Runnable() {
          @Override
          public void run() {
            network.send(
                leader,
                () -> {
                  leader.apply(
                      new Command.Delete(
                          bug == Bug.DELETE_APPLIES_TWICE ? newId() : id, List.of(key), true));
                  network.send(reader, this::answered);
                });
          }

          void answered() {
            if (deletes.remove(this)) {
              acknowledge.run();
            }
          }
        };
    deletes.add(send);
    send.run();
  }

  private void recover() {
    switch (network.random.nextInt(4)) {
      case 0 -> hosts().forEach(host -> host.paused = false);
      case 1 -> leader.callRoll();
      default ->
          volumes.forEach(each -> {
            if (network.oneIn(2)) {
              each.restart();
            }
          });
    }
  }

  /** A volume that stays away for long enough counts as lost, though it may be alive. */
  private void noteForgottenVolumes() {
    for (Volume volume : volumes) {
      if (leader.catalog.hasVolume(volume.id)) {
        known.add(volume);
      } else if (known.remove(volume) && !volume.hasDisk) {
        model.struck(volume.id, Set.of());
      }
    }
  }

  /** Whoever the catalog names has the piece, unless it has crashed and has yet to say so. */
  private void checkHolders() {
    Catalog catalog = leader.catalog;
    for (KeyName key : KEYS) {
      for (Piece piece :
          catalog.versions(key).stream().flatMap(each -> each.pieces().stream()).toList()) {
        for (Pool home : catalog.homesOf(piece)) {
          Volume volume = volume(home.volume());
          if (volume.running && catalog.volume(volume.id).incarnation() == volume.incarnation) {
            Model.require(
                volume.sealed.containsKey(piece.id()),
                "%s lacks its piece %d",
                volume.id,
                piece.id());
          }
        }
      }
    }
  }

  private void calm() {
    network.faulty = false;
    hosts().forEach(host -> host.paused = false);
    ranks.forEach(Rank::die);
    volumes.forEach(Volume::restart);
    deletes.forEach(Runnable::run);
    drain("");
    settle();
    drain("");
    settle();
  }

  private void settle() {
    for (int round = 0; ; round++) {
      Model.require(round < 500, "the store does not come to rest");
      volumes.forEach(Volume::work);
      while (!network.isQuiet()) {
        network.deliverOne();
      }
      leader.callRoll();
      leader.pass(1000);
      noteForgottenVolumes();
      if (volumes.stream().allMatch(Volume::isSettled)
          && leader.catalog.nextDeadlineMillis() > leader.nowMillis + 1000) {
        return;
      }
    }
  }
}
