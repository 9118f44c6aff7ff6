package io.torchstore.controller.simulation;

import io.torchstore.controller.catalog.Catalog;
import io.torchstore.controller.catalog.KeyName;
import io.torchstore.controller.catalog.Piece;
import io.torchstore.controller.catalog.Records;
import io.torchstore.controller.catalog.VolumeSpec;
import io.torchstore.controller.placement.Pool;
import io.torchstore.protocol.Limits;
import io.torchstore.wire.DeleteRequest;
import io.torchstore.wire.DrainRequest;
import io.torchstore.wire.internal.Shortage;
import io.torchstore.wire.log.LogRecord;
import java.util.ArrayList;
import java.util.HashSet;
import java.util.List;
import java.util.Objects;
import java.util.Optional;
import java.util.Set;
import java.util.stream.Stream;

/** One seed's run: work and faults at random, and then calm, in which all must come right. */
final class World {
  private static final int STEPS = 2500;
  static final List<KeyName> KEYS = List.of(new KeyName("", "a"), new KeyName("", "b"));

  final Bug bug;
  final Network network;
  final Model model = new Model();
  final Leader leader;
  final long capacityBytes;

  /** How slow write-behind is. */
  final int turnsAPiece;

  final List<Volume> volumes = new ArrayList<>();
  private final Reader reader = new Reader(this);
  private final Jobs jobs;
  private final List<Runnable> deletes = new ArrayList<>();
  private final Set<Volume> known = new HashSet<>();

  /** The step at which a store that begins in format 1 is raised, at the latest after the last. */
  private final int raiseAt;

  private Runnable lastDelete = () -> {};
  private int lastId;

  World(long seed, Bug bug) {
    this.bug = bug;
    network = new Network(seed);
    capacityBytes = (network.oneIn(3) ? 6L : 16L) * Limits.PAGE_BYTES;
    raiseAt = network.oneIn(4) ? network.random.nextInt(STEPS + STEPS / 4) : -1;
    turnsAPiece = network.any(List.of(1, 4, 32));
    leader = new Leader(bug, model, network, raiseAt < 0 ? Records.FORMAT : 1);
    jobs = new Jobs(this);
    int disks = network.oneIn(2) || bug == Bug.DURABLE_IS_EVICTED ? 5 : 3;
    for (int each = 0; each < 5; each++) {
      volumes.add(new Volume(this, "v" + each, each < disks));
    }
  }

  String newId() {
    return "id-" + ++lastId;
  }

  Volume volume(String id) {
    return volumes.get(id.charAt(1) - '0');
  }

  Optional<Write> anyCopyOf(long piece) {
    return volumes.stream()
        .filter(each -> !each.paused)
        .map(each -> each.sealed.get(piece))
        .filter(Objects::nonNull)
        .findFirst();
  }

  void run() {
    for (int step = 0; step < STEPS; step++) {
      if (step == raiseAt) {
        leader.raiseFormat();
      }
      act();
      noteForgottenVolumes();
      if (step % 16 == 0) {
        checkHolders();
        KEYS.forEach(reader::locate);
      }
    }
    calm();
    checkHolders();
    KEYS.forEach(reader::read);
    settle();
    Model.require(
        leader.catalog.stats().piecesShort() == 0 || isCrowded(), "a lost replica was not rebuilt");
    for (Volume volume : volumes) {
      Model.require(
          volume.disk.files.keySet().stream()
              .noneMatch(piece -> leader.catalog.isUnwritten(piece, volume.id)),
          "the catalog has not heard of a file on %s",
          volume.id);
    }
    empty();
    if (network.oneIn(8)) {
      outpaceTheDisks();
      empty();
    }
  }

  private void empty() {
    KEYS.forEach(this::delete);
    settle();
    for (Volume volume : volumes) {
      Model.require(
          volume.sealed.isEmpty() && volume.disk.files.isEmpty(),
          "%s leaked %s",
          volume.id,
          volume.sealed.keySet());
      Model.require(
          leader.catalog.freeBytes(new Pool(volume.id, "")) == capacityBytes,
          "the catalog leaked space on %s",
          volume.id);
    }
  }

  /** A key is put four times while one piece is written, and then everything crashes. */
  private void outpaceTheDisks() {
    KeyName key = KEYS.getFirst();
    List<Volume> disks = volumes.stream().filter(each -> each.hasDisk).toList();
    var run =
        new Job.Run(key, "", 1, Job.Identity.PROCESSES, List.of(Job.Kind.PLAIN), false, disks);
    Rank writer = new Job(this, run, 0).ranks.getFirst();
    disks.forEach(each -> each.disk.stalled = true);
    for (int step = 1; step <= 14; step++) {
      for (int round = 0; writer.step < step; round++) {
        Model.require(round < 10, "a put waits for the disks");
        writer.prod();
        exchange();
      }
      if (bug == Bug.WRITE_BEHIND_STARVES) {
        disks.forEach(each -> makeRoom(each, capacityBytes));
      }
      exchange();
      disks.forEach(each -> each.disk.writeBehind(4));
    }
    crashAll();
    volumes.forEach(Volume::restart);
    settle();
    long survived = reader.locate(key).map(version -> version.step().orElseThrow()).orElse(-1L);
    Model.require(survived >= writer.step - 10, "write-behind got only to step %d", survived);
  }

  private void makeRoom(Volume volume, long bytes) {
    var shortage = Shortage.newBuilder().setVolume(volume.id).setSizeBytes(bytes);
    leader.apply(LogRecord.newBuilder().setMakeRoom(shortage));
  }

  private boolean isCrowded() {
    return volumes.stream()
            .filter(each -> each.hasDisk && leader.catalog.freeBytes(new Pool(each.id, "")) == 0)
            .count()
        > volumes.stream().filter(each -> each.hasDisk).count() - Leader.REPLICATION;
  }

  private void act() {
    int dice = network.random.nextInt(1000);
    if (dice < 700) {
      network.deliverOne();
    } else if (dice < 850) {
      network.any(volumes).work();
    } else if (dice < 930) {
      network.any(jobs.ranks()).prod();
    } else if (dice < 941) {
      reader.read(network.any(KEYS));
    } else if (dice < 945) {
      jobs.disturb();
    } else if (dice < 965) {
      leader.pass(network.random.nextLong(network.oneIn(30) ? 50_000 : 700));
      deletes.forEach(Runnable::run);
    } else if (dice < 990) {
      recover();
    } else {
      strike();
    }
  }

  private List<Network.Host> hosts() {
    return Stream.of(volumes, jobs.ranks(), List.of(leader, reader))
        .<Network.Host>flatMap(List::stream)
        .toList();
  }

  private void strike() {
    Volume volume = network.any(volumes);
    switch (network.random.nextInt(14)) {
      case 0 -> volume.crash(network.oneIn(3));
      case 1, 2 -> volume.hangUp();
      case 3 -> volume.endLeases();
      case 4, 5 -> network.any(hosts()).paused = true;
      case 6 -> failOver();
      case 7 -> leader.takeSnapshot();
      case 8 -> volume.disk.stalled ^= true;
      case 9 -> makeRoom(volume, network.random.nextLong(capacityBytes));
      case 10 -> delete(network.any(KEYS));
      case 12 -> lastDelete.run();
      case 11 -> drain(network.oneIn(2) ? volume.id : "");
      default -> {
        if (network.oneIn(2)) {
          crashAll();
        }
      }
    }
  }

  private void crashAll() {
    volumes.forEach(each -> each.crash(false));
    failOver();
  }

  private void failOver() {
    leader.crash();
    volumes.forEach(Volume::hangUp);
  }

  /** At most one at a time, so that enough are left for every replica. */
  private void drain(String id) {
    for (VolumeSpec each : leader.catalog.volumes()) {
      if (leader.catalog.isDraining(each.id())) {
        drain(each.id(), false);
      }
    }
    if (!id.isEmpty()) {
      drain(id, true);
    }
  }

  private void drain(String id, boolean draining) {
    var drain = DrainRequest.newBuilder().setRequestId(newId()).setVolume(id).setDraining(draining);
    leader.apply(LogRecord.newBuilder().setDrain(drain));
  }

  /** It is sent again as time passes until it is answered, and a copy may arrive long after. */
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
                  var delete =
                      DeleteRequest.newBuilder().addKeys(Leader.key(key)).setMissingOk(true);
                  delete.setRequestId(bug == Bug.DELETE_APPLIES_TWICE ? newId() : id);
                  leader.apply(LogRecord.newBuilder().setDelete(delete));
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
    lastDelete = send;
    send.run();
  }

  private void recover() {
    switch (network.random.nextInt(4)) {
      case 0 -> hosts().forEach(host -> host.paused = false);
      case 1 -> leader.reconcile();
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
        model.holdings.struck(volume.id, Set.of());
      }
    }
  }

  /** Whoever the catalog names has the piece, unless it has crashed and has yet to say so. */
  private void checkHolders() {
    Catalog catalog = leader.catalog;
    for (KeyName key : KEYS) {
      for (Piece piece :
          catalog.versions(key).stream().flatMap(each -> each.pieces().stream()).toList()) {
        for (Pool home : piece.offer().isEmpty() ? catalog.homesOf(piece) : List.<Pool>of()) {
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
    jobs.end();
    volumes.forEach(Volume::restart);
    volumes.forEach(each -> each.disk.stalled = false);
    deletes.forEach(Runnable::run);
    drain("");
    settle();
    leader.raiseFormat();
    drain("");
    settle();
  }

  private void exchange() {
    volumes.forEach(Volume::work);
    while (!network.isQuiet()) {
      network.deliverOne();
    }
  }

  private void settle() {
    for (int round = 0; ; round++) {
      Model.require(round < 500, "the store does not come to rest");
      exchange();
      leader.reconcile();
      leader.pass(1000);
      noteForgottenVolumes();
      if (volumes.stream().allMatch(Volume::isSettled)
          && leader.catalog.nextDeadlineMillis() > leader.nowMillis + 1000) {
        return;
      }
    }
  }
}
