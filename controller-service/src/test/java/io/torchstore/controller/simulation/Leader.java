package io.torchstore.controller.simulation;

import io.torchstore.controller.catalog.Catalog;
import io.torchstore.controller.catalog.Changes;
import io.torchstore.controller.catalog.KeyName;
import io.torchstore.controller.catalog.Move;
import io.torchstore.controller.catalog.Outcome;
import io.torchstore.controller.catalog.Records;
import io.torchstore.controller.catalog.Settings;
import io.torchstore.controller.catalog.SnapshotReader;
import io.torchstore.controller.catalog.SnapshotWriter;
import io.torchstore.controller.catalog.Version;
import io.torchstore.controller.catalog.VolumeSpec;
import io.torchstore.wire.Done;
import io.torchstore.wire.Key;
import io.torchstore.wire.OpenRequest;
import io.torchstore.wire.Put;
import io.torchstore.wire.log.LogRecord;
import io.torchstore.wire.log.SnapshotProto.Part;
import java.util.ArrayList;
import java.util.Deque;
import java.util.List;
import java.util.Map;
import java.util.TreeMap;
import java.util.function.Consumer;

/** The real catalog, behind a log and snapshots as a group of controllers would keep them. */
final class Leader extends Network.Host {
  static final int REPLICATION = 2;

  /** By volume: the stream on which it takes orders. */
  final Map<String, Deque<Consumer<Volume>>> streams = new TreeMap<>();

  Catalog catalog = new Catalog(new Effects());
  long nowMillis = 1;
  private final Bug bug;
  private final Model model;
  private final Network network;
  private final List<LogRecord> log = new ArrayList<>();
  private final List<Version> published = new ArrayList<>();
  private List<Part> snapshot = List.of();
  private boolean replaying;

  /** Until the format is raised: a member of the earlier release, which lacks the new fields. */
  private Catalog released;

  Leader(Bug bug, Model model, Network network, int format) {
    this.bug = bug;
    this.model = model;
    this.network = network;
    if (format == 1) {
      released = new Catalog(new Silence());
    } else {
      model.raised();
    }
    start(format);
  }

  private void start(int format) {
    int replication = bug == Bug.NO_WAIT_FOR_REPLICAS ? 1 : REPLICATION;
    var settings =
        new Settings(network.random.nextInt(1, 3), 60_000, replication, 5000, 40_000, true);
    apply(LogRecord.newBuilder().setStart(Records.start("store", settings)).setFormat(format));
  }

  /** The last member has been upgraded. */
  void raiseFormat() {
    if (released != null) {
      Model.require(
          partsOf(released).equals(partsOf(catalog)), "a released member's catalog differs");
      released = null;
      start(Records.FORMAT);
      model.raised();
    }
  }

  static Key key(KeyName key) {
    return Key.newBuilder().setSpace(key.space()).setName(key.name()).build();
  }

  /** For a request whose answer nobody awaits. */
  void send(LogRecord.Builder record) {
    network.send(this, () -> apply(record.clone()));
  }

  Outcome apply(LogRecord.Builder record) {
    Outcome outcome = log(record);
    announce();
    return outcome;
  }

  /** A start that lacks the rank has gone, if none of its ranks has put since this one was born. */
  void open(OpenRequest request, Consumer<Outcome.Opened> placed, Consumer<Outcome> tell) {
    var record = LogRecord.newBuilder().setOpen(request);
    Put put = request.getPut();
    if (put.hasWriter() && put.hasAgeMillis()) {
      catalog
          .forming(
              Records.key(put.getKey()),
              Records.member(put.getWriter()),
              put.getInstance(),
              nowMillis - put.getAgeMillis())
          .ifPresent(
              gone -> record.getOpenBuilder().getPutBuilder().setDeadStart(gone.firstInstance()));
    }
    Outcome outcome = log(record);
    if (outcome instanceof Outcome.Opened opened) {
      placed.accept(opened);
    }
    announce();
    tell.accept(outcome);
  }

  private Outcome log(LogRecord.Builder builder) {
    bug.misread(builder);
    LogRecord record = builder.setTimeMillis(nowMillis).build();
    log.add(record);
    if (released != null) {
      released.apply(Records.command(withoutNewFields(record), Records.FORMAT), nowMillis);
    }
    return decide(record);
  }

  private Outcome decide(LogRecord record) {
    int format = bug == Bug.HEEDS_TOO_SOON ? Records.FORMAT : catalog.format();
    return catalog.apply(Records.command(record, format), record.getTimeMillis());
  }

  private static LogRecord withoutNewFields(LogRecord record) {
    LogRecord.Builder known = record.toBuilder();
    if (record.hasOpen()) {
      withoutNewFields(known.getOpenBuilder().clearChecksums().clearRollback().getPutBuilder());
    } else if (record.hasAbandon()) {
      withoutNewFields(known.getAbandonBuilder().getPutBuilder());
    } else if (record.hasSeal()) {
      known.getSealBuilder().clearChecksums();
    } else if (record.hasRegister()) {
      known.getRegisterBuilder().clearPiecesOnDisk();
    }
    return known.build();
  }

  private static void withoutNewFields(Put.Builder put) {
    put.clearInstance().clearAgeMillis().clearDeadStart();
  }

  private void announce() {
    published.forEach(version -> model.published(version.key(), version.number(), nowMillis));
    published.clear();
  }

  void pass(long millis) {
    nowMillis += millis;
    if (catalog.nextDeadlineMillis() <= nowMillis) {
      apply(LogRecord.newBuilder().setTick(Done.getDefaultInstance()));
    }
  }

  private static List<Part> partsOf(Catalog catalog) {
    var parts = new ArrayList<Part>();
    SnapshotWriter.write(catalog, parts::add);
    return parts;
  }

  void takeSnapshot() {
    snapshot = partsOf(catalog);
    snapshot.removeIf(part -> bug == Bug.SNAPSHOT_FORGETS && part.hasCachedReply());
    log.clear();
  }

  /** Another member takes over, with a catalog made from the snapshot and the log. */
  void crash() {
    List<Part> before = partsOf(catalog);
    streams.clear();
    replaying = true;
    catalog = new Catalog(new Effects());
    snapshot.forEach(new SnapshotReader(catalog));
    log.forEach(this::decide);
    replaying = false;
    Model.require(
        partsOf(catalog).equals(before), "the new leader's catalog differs from the old one's");
    start(catalog.format());
  }

  /** Marks away the volumes that have no stream. */
  void reconcile() {
    for (VolumeSpec volume : catalog.volumes()) {
      if (!streams.containsKey(volume.id()) && !catalog.isAway(volume.id())) {
        apply(LogRecord.newBuilder().setAway(Records.info(volume).getRef()));
      }
    }
  }

  private void order(String volume, Consumer<Volume> order) {
    if (streams.containsKey(volume)) {
      streams.get(volume).add(order);
    }
  }

  private static class Silence implements Changes {
    @Override
    public void published(Version version) {}

    @Override
    public void ordered(String volume, long order, long piece) {}

    @Override
    public void moving(Move move) {}

    @Override
    public void freed(long piece) {}

    @Override
    public void ended(String putId) {}

    @Override
    public void madeWay() {}
  }

  private final class Effects extends Silence {
    @Override
    public void published(Version version) {
      if (!replaying) {
        published.add(version);
      }
    }

    @Override
    public void ordered(String volume, long order, long piece) {
      if (!replaying && catalog.isDraining(volume)) {
        model.holdings.drained(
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
    public void freed(long piece) {
      model.holdings.freed(piece);
    }
  }
}
