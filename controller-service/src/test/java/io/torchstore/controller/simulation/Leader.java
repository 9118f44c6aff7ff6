package io.torchstore.controller.simulation;

import io.torchstore.controller.catalog.Catalog;
import io.torchstore.controller.catalog.Changes;
import io.torchstore.controller.catalog.Command;
import io.torchstore.controller.catalog.Move;
import io.torchstore.controller.catalog.Outcome;
import io.torchstore.controller.catalog.Records;
import io.torchstore.controller.catalog.Settings;
import io.torchstore.controller.catalog.SnapshotReader;
import io.torchstore.controller.catalog.SnapshotWriter;
import io.torchstore.controller.catalog.Version;
import io.torchstore.controller.catalog.VolumeSpec;
import io.torchstore.wire.log.SnapshotProto.Part;
import java.util.ArrayList;
import java.util.Deque;
import java.util.List;
import java.util.Map;
import java.util.TreeMap;
import java.util.function.Consumer;

/** The real catalog, behind a log and snapshots as a group of controllers would keep them. */
final class Leader extends Network.Host implements Changes {
  static final int REPLICATION = 2;

  private record Entry(Command command, long timeMillis) {}

  /** By volume: the stream on which it takes orders. */
  final Map<String, Deque<Consumer<Volume>>> streams = new TreeMap<>();

  Catalog catalog = new Catalog(this);
  long nowMillis = 1;
  private final Bug bug;
  private final Model model;
  private final List<Entry> log = new ArrayList<>();
  private List<Part> snapshot = List.of();
  private boolean replaying;

  Leader(Bug bug, Model model) {
    this.bug = bug;
    this.model = model;
    start();
  }

  private void start() {
    int replication = bug == Bug.NO_WAIT_FOR_REPLICAS ? 1 : REPLICATION;
    apply(
        new Command.Start(
            "store", new Settings(2, 60_000, replication, 5000, 40_000, true), Records.FORMAT));
  }

  Outcome apply(Command command) {
    log.add(new Entry(command, nowMillis));
    return catalog.apply(command, nowMillis);
  }

  void pass(long millis) {
    nowMillis += millis;
    if (catalog.nextDeadlineMillis() <= nowMillis) {
      apply(new Command.Tick());
    }
  }

  private static List<Part> partsOf(Catalog catalog) {
    var parts = new ArrayList<Part>();
    SnapshotWriter.write(catalog, parts::add);
    return parts;
  }

  void takeSnapshot() {
    snapshot = partsOf(catalog);
    snapshot.removeIf(part -> bug == Bug.SNAPSHOT_FORGETS && part.hasReceipt());
    log.clear();
  }

  /** Another member takes over, with a catalog made from the snapshot and the log. */
  void crash() {
    List<Part> before = partsOf(catalog);
    streams.clear();
    replaying = true;
    catalog = new Catalog(this);
    snapshot.forEach(new SnapshotReader(catalog));
    log.forEach(entry -> catalog.apply(entry.command, entry.timeMillis));
    replaying = false;
    Model.require(
        partsOf(catalog).equals(before), "the new leader's catalog differs from the old one's");
    start();
  }

  /** Marks away the volumes that have no stream. */
  void callRoll() {
    for (VolumeSpec volume : catalog.volumes()) {
      if (!streams.containsKey(volume.id()) && !catalog.isAway(volume.id())) {
        apply(new Command.Away(volume.id(), volume.incarnation()));
      }
    }
  }

  private void order(String volume, Consumer<Volume> order) {
    if (streams.containsKey(volume)) {
      streams.get(volume).add(order);
    }
  }

  @Override
  public void published(Version version) {
    if (!replaying) {
      model.published(version);
    }
  }

  @Override
  public void ordered(String volume, long order, long piece) {
    if (!replaying && catalog.isDraining(volume)) {
      model.drained(
          piece,
          volume,
          catalog.volumes().stream()
              .filter(each -> !each.id().equals(volume) && !catalog.isAway(each.id()))
              .toList());
    }
    order(volume, it -> it.free(piece));
  }

  @Override
  public void moving(Move move) {
    order(move.to().volume(), it -> it.adopt(move));
  }

  @Override
  public void freed(long piece) {}

  @Override
  public void ended(String putId) {}

  @Override
  public void madeWay() {}
}
