package io.torchstore.benchmarks;

import com.google.protobuf.ByteString;
import io.torchstore.controller.catalog.Catalog;
import io.torchstore.controller.catalog.KeyName;
import io.torchstore.controller.catalog.Outcome;
import io.torchstore.controller.catalog.Records;
import io.torchstore.controller.catalog.Settings;
import io.torchstore.controller.catalog.SnapshotWriter;
import io.torchstore.controller.copies.CopyDirectory;
import io.torchstore.controller.watch.Watchers;
import io.torchstore.protocol.layout.BlobId;
import io.torchstore.wire.LayoutProto;
import io.torchstore.wire.OpenRequest;
import io.torchstore.wire.VolumeInfo;
import io.torchstore.wire.internal.SealedPiece;
import io.torchstore.wire.log.LogRecord;
import java.lang.management.ManagementFactory;
import java.util.Arrays;
import java.util.List;
import java.util.Optional;
import java.util.OptionalLong;
import java.util.Random;
import java.util.UUID;
import java.util.concurrent.locks.LockSupport;
import java.util.function.Consumer;
import java.util.zip.CRC32C;

/**
 * Fills a catalog by log records, with no log. At each size it prints the keys, the heap in bytes,
 * the seconds of a lookup and of a page of keys, and those of making a snapshot and of the longest
 * put meanwhile.
 */
public final class ManyKeys {
  private static final int BYTES = 4096;
  private static final int PAGE = 1000;
  private static final int ROUNDS = 7;
  private static final long PAUSE_NANOS = 1_000_000;

  private final Catalog catalog = new Catalog(new Watchers(new CopyDirectory(), _ -> {}));
  private final Random random = new Random(1);
  private final ByteString schema;
  private final ByteString layout;
  private int keys;

  private ManyKeys() {
    var names = LayoutProto.Schema.newBuilder();
    names.addFormsBuilder().setDtype("uint8").setElementBytes(1).addShape(BYTES);
    names.addNodesBuilder().setForm(0);
    schema = names.build().toByteString();
    var boxes = LayoutProto.Layout.newBuilder().setSchema(BlobId.of(schema).hash());
    boxes.addFormsBuilder().addBoxesBuilder().addOffsets(0).addSizes(BYTES);
    layout = boxes.build().toByteString();
    apply(
        LogRecord.newBuilder()
            .setStart(Records.start("store", new Settings(2, 60_000, 1, 0, 0, false))));
    var register = LogRecord.newBuilder();
    VolumeInfo.Builder volume = register.getRegisterBuilder().getVolumeBuilder();
    volume.getRefBuilder().setId("volume");
    volume.addPoolsBuilder().setCapacityBytes(1L << 50);
    apply(register);
  }

  public static void main(String[] sizes) {
    var benchmark = new ManyKeys();
    for (String size : sizes) {
      while (benchmark.keys < Integer.parseInt(size)) {
        benchmark.put(benchmark.keys++);
      }
      benchmark.report();
    }
  }

  private Outcome apply(LogRecord.Builder record) {
    return catalog
        .apply(Records.command(record.setFormat(Records.FORMAT).build(), Records.FORMAT), 0)
        .orThrow();
  }

  /** Neighbours in name are not neighbours in time, nor therefore in memory. */
  private static String nameOf(int key) {
    return "rollouts.%08x.tokens".formatted(key * 0x9E3779B1);
  }

  private void put(int key) {
    String id = UUID.randomUUID().toString();
    var open = OpenRequest.newBuilder().setClientId("client").setLayout(BlobId.of(layout).hash());
    open.addBlobs(schema)
        .addBlobs(layout)
        .getPutBuilder()
        .setId(id)
        .getKeyBuilder()
        .setName(nameOf(key));
    long piece = ((Outcome.Opened) apply(LogRecord.newBuilder().setOpen(open))).piece().id();
    apply(
        LogRecord.newBuilder()
            .setSeal(SealedPiece.newBuilder().setPutId(id).setPiece(piece).setHeld(true)));
  }

  private void report() {
    System.gc();
    long heapBytes = ManagementFactory.getMemoryMXBean().getHeapMemoryUsage().getUsed();
    double lookup =
        median(
            50_000,
            name ->
                catalog.homesOf(
                    catalog
                        .locate(new KeyName("", name), OptionalLong.empty())
                        .pieces()
                        .getFirst()));
    double page = median(200, name -> catalog.keys("", Optional.empty(), Optional.of(name), PAGE));
    int measured = catalog.stats().keys();
    long startNanos = System.nanoTime();
    Thread saving = Thread.ofPlatform().start(this::save);
    long longestNanos = 0;
    while (saving.isAlive()) {
      long putNanos = System.nanoTime();
      synchronized (catalog) {
        put(random.nextInt(keys));
      }
      longestNanos = Math.max(longestNanos, System.nanoTime() - putNanos);
      LockSupport.parkNanos(PAUSE_NANOS);
    }
    double snapshot = (System.nanoTime() - startNanos) / 1e9;
    System.out.println(
        measured
            + " "
            + heapBytes
            + " "
            + lookup
            + " "
            + page
            + " "
            + snapshot
            + " "
            + longestNanos / 1e9);
  }

  /** As a controller does, but for the file. */
  private void save() {
    var sink = new CRC32C();
    SnapshotWriter writer;
    synchronized (catalog) {
      writer = new SnapshotWriter(catalog);
    }
    while (true) {
      Optional<SnapshotWriter.Step> step;
      synchronized (catalog) {
        step = writer.next();
        if (step.isEmpty()) {
          writer.close();
          return;
        }
      }
      step.get().write(part -> sink.update(part.toByteArray()));
    }
  }

  private double median(int calls, Consumer<String> call) {
    double[] seconds = new double[ROUNDS];
    for (int round = 0; round < ROUNDS; round++) {
      List<String> names = random.ints(calls, 0, keys).mapToObj(ManyKeys::nameOf).toList();
      long startNanos = System.nanoTime();
      names.forEach(call);
      seconds[round] = (System.nanoTime() - startNanos) / 1e9 / calls;
    }
    Arrays.sort(seconds);
    return seconds[ROUNDS / 2];
  }
}
