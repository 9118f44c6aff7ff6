package io.torchstore.client;

import static io.torchstore.client.DType.BFLOAT16;
import static io.torchstore.client.DType.FLOAT32;
import static io.torchstore.client.DType.INT16;
import static io.torchstore.client.DType.INT32;
import static io.torchstore.client.DType.INT64;
import static io.torchstore.client.DType.UINT8;
import static io.torchstore.client.Tensors.asChunk;
import static io.torchstore.client.Tensors.assertSame;
import static io.torchstore.client.Tensors.assertSameBytes;
import static io.torchstore.client.Tensors.at;
import static io.torchstore.client.Tensors.chunk;
import static io.torchstore.client.Tensors.fails;
import static io.torchstore.client.Tensors.fill;
import static io.torchstore.client.Tensors.onlyByte;
import static io.torchstore.client.Tensors.shard;
import static org.assertj.core.api.Assertions.assertThat;
import static org.junit.jupiter.api.Assumptions.assumeFalse;
import static org.junit.jupiter.api.Assumptions.assumeTrue;

import io.torchstore.client.TorchStoreException.Kind;
import io.torchstore.transport.copy.Device;
import java.io.IOException;
import java.nio.file.Files;
import java.nio.file.Path;
import java.time.Duration;
import java.util.ArrayList;
import java.util.LinkedHashMap;
import java.util.List;
import java.util.Map;
import java.util.concurrent.ExecutorService;
import java.util.concurrent.Executors;
import java.util.concurrent.Future;
import java.util.stream.Stream;
import org.junit.jupiter.api.AfterEach;
import org.junit.jupiter.api.BeforeEach;
import org.junit.jupiter.api.Tag;
import org.junit.jupiter.api.Test;

/** What must hold on every transport, which is forced, with tensors on the host or on a GPU. */
abstract class Contract {
  private static final long MIB = 1 << 20;

  final Transport transport;
  final Tensors tensors;
  TorchStore store;

  private final boolean needsGpu;
  private final List<TorchStore> clients = new ArrayList<>();
  private final ExecutorService threads = Executors.newCachedThreadPool();

  Contract(Transport transport, boolean onGpu) {
    this.transport = transport;
    tensors = new Tensors(onGpu);
    needsGpu = onGpu || transport == Transport.CUDA_IPC;
  }

  @BeforeEach
  void connect() {
    assumeTrue(!needsGpu || !Device.visible().isEmpty(), "this machine has no GPU");
    if (transport == Transport.UCX) {
      assumeUcx();
    }
    store = connect(Server.LARGE);
  }

  /** Loading libucp here to find out would take the JVM's signal handlers. */
  private void assumeUcx() {
    try (TorchStore probe = Server.LARGE.client().transport(transport).connect()) {
      probe.put("k", tensors.zeros(UINT8, 1));
      probe.delete("k");
    } catch (TorchStoreException refusal) {
      assumeFalse(
          refusal.getMessage().matches(".*(cannot load|has no) UCX.*"), refusal.getMessage());
      throw refusal;
    }
  }

  private TorchStore connect(Server server) {
    clients.add(server.client().transport(transport).connect());
    return clients.getLast();
  }

  @AfterEach
  void onlyTheForcedTransportWasUsed() {
    threads.shutdownNow();
    threads.close();
    for (TorchStore client : clients) {
      client.delete("k");
      client.close();
      client
          .stats()
          .forEach((each, stats) -> {
            assertThat(stats.fallbacks()).isZero();
            assertThat(each == transport ? 0 : stats.bytesRead() + stats.bytesWritten()).isZero();
          });
    }
    tensors.close();
  }

  private static PutOptions rank(int rank, int size) {
    return PutOptions.DEFAULT.withWriters(new Ranks("run", rank, size));
  }

  private TransportStats moved() {
    return store.stats().get(transport);
  }

  @Test
  void anyDTypeAndShapeComesBackBitForBit() {
    var entries = new LinkedHashMap<String, Tensor>();
    var destinations = new LinkedHashMap<String, Tensor>();
    Stream.of(DType.BOOL, DType.FLOAT8_E5M2, BFLOAT16, FLOAT32, INT64, new DType("complex128", 16))
        .forEach(dtype -> {
          for (long[] shape : List.of(at(), at(0, 3), at(7), at(3, 5, 2), at(300, 1001))) {
            String name = dtype + "." + entries.size();
            entries.put(name, tensors.random(dtype, shape));
            destinations.put(name, tensors.zeros(dtype, shape));
          }
        });
    long number = store.putStateDict("k", entries);

    assertThat(store.getStateDict("k", destinations).number()).isEqualTo(number);
    Map<String, Tensor> fresh = store.getStateDict("k", tensors.arena);

    assertThat(fresh.keySet()).containsExactlyElementsOf(entries.keySet());
    entries.forEach((name, tensor) -> {
      assertSameBytes(destinations.get(name), tensor);
      assertSame(fresh.get(name), tensor);
    });
    long sizeBytes = store.versions("k").getLast().sizeBytes();
    assertThat(moved()).isEqualTo(new TransportStats(2 * sizeBytes, sizeBytes, 0));
  }

  private void reshard(Tensor whole, int from, int writers, int to, int readers) {
    for (int rank = 0; rank < writers; rank++) {
      store.put("k", shard(whole, from, rank, writers), rank(rank, writers));
    }
    for (int rank = 0; rank < readers; rank++) {
      Tensor expected = chunk(whole, to, rank, readers);
      Tensor held = tensors.zeros(whole.dtype(), expected.shape());
      store.get("k", asChunk(held, whole.shape(), to, rank, readers));
      assertSame(held, expected);
    }
  }

  @Test
  void unevenRowsLoadIntoUnevenColumns() {
    reshard(tensors.random(INT64, 10, 7), 0, 4, 1, 3);
  }

  @Test
  void shapeAndDTypeSurviveEmptyShards() {
    Tensor whole = tensors.random(BFLOAT16, 2, 8);
    reshard(whole, 0, 4, 1, 4);
    reshard(whole, 1, 4, 0, 4);
    assertSame(store.get("k", tensors.arena), whole);
  }

  @Test
  void readersReceiveOnlyTheirBoxes() {
    reshard(tensors.random(INT32, 1024, 3000), 0, 2, 1, 4);
    assertThat(moved().bytesRead()).isEqualTo(4 * 1024 * 3000);
  }

  @Test
  void replicasOnATwoDimensionalMeshAreStoredOnce() {
    Tensor whole = tensors.random(FLOAT32, 64, 48);
    for (int rank = 0; rank < 4; rank++) {
      // Interleaved rows, as FSDP leaves them on top of tensor parallelism.
      int first = rank % 2 * 16;
      Shard held =
          Shard.of(whole.narrow(0, first, 16), at(first, 0), whole.shape())
              .and(whole.narrow(0, first + 32, 16), at(first + 32, 0));
      store.putStateDict("k", Map.of("w", held), rank(rank, 4));
    }
    assertSame(store.getStateDict("k", tensors.arena).get("w"), whole);
    assertThat(moved().bytesWritten()).isEqualTo(4 * 64 * 48);
  }

  @Test
  void ranksThatClaimOneBoxWithDifferentValuesAreRefused() {
    Tensor whole = tensors.random(FLOAT32, 64, 48);
    store.put("k", Shard.of(chunk(whole, 0, 0, 2), at(0, 0), at(32, 48)), rank(0, 2));
    Shard other = Shard.of(chunk(whole, 0, 1, 2), at(0, 0), at(32, 48));

    assertThat(fails(Kind.INVALID_INPUT, () -> store.put("k", other, rank(1, 2))))
        .hasMessageContaining("with different values");
    assertThat(store.exists("k")).isFalse();
  }

  /** Puts half of two entries, whose every byte is the step. */
  private static void putStep(TorchStore client, Tensor held, int rank, int step) {
    fill(held, step);
    long size = held.shape()[0] / 2;
    Map<String, Shard> entries =
        Map.of(
            "a", Shard.of(held.narrow(0, 0, size), at(rank * size), at(2 * size)),
            "b", Shard.of(held.narrow(0, size, size), at(rank * size), at(2 * size)));
    client.putStateDict("k", entries, rank(rank, 2).withStep(step));
  }

  private static int loadStep(TorchStore client, Tensor held, GetOptions options) {
    Map<String, Tensor> halves = Map.of("a", chunk(held, 0, 0, 2), "b", chunk(held, 0, 1, 2));
    Version version = client.getStateDict("k", halves, options);
    assertThat(version.step()).hasValue(onlyByte(held));
    return onlyByte(held);
  }

  private Future<?> putSteps(TorchStore client, long sizeBytes, int rank, int first, int last) {
    Tensor held = tensors.zeros(UINT8, sizeBytes);
    return threads.submit(() -> {
      for (int step = first; step <= last; step++) {
        putStep(client, held, rank, step);
      }
    });
  }

  private void readUntilDone(TorchStore client, long sizeBytes, List<Future<?>> writers)
      throws Exception {
    Tensor held = tensors.zeros(UINT8, sizeBytes);
    client.waitFor("k", 0, Duration.ofMinutes(1));
    for (int last = 0; !writers.stream().allMatch(Future::isDone); ) {
      int step = loadStep(client, held, GetOptions.DEFAULT);
      assertThat(step).isGreaterThanOrEqualTo(last);
      last = step;
    }
    for (Future<?> writer : writers) {
      writer.get();
    }
  }

  @Test
  void noReadMixesSteps() throws Exception {
    long size = 64 << 10;
    readUntilDone(
        store,
        2 * size,
        List.of(putSteps(store, size, 0, 1, 200), putSteps(store, size, 1, 1, 200)));
    assertThat(loadStep(store, tensors.zeros(UINT8, 2 * size), GetOptions.DEFAULT)).isEqualTo(200);
  }

  @Test
  void aRestartedRunNeverCompletesTheVersionOfTheRunBefore() {
    Tensor before = fill(tensors.zeros(UINT8, 64), 1);
    Tensor after = fill(tensors.zeros(UINT8, 64), 2);
    var restarted = PutOptions.DEFAULT.withWriters(new Ranks("restarted", 1, 2));
    store.put("k", shard(before, 0, 0, 2), rank(0, 2));
    store.put("k", shard(after, 0, 1, 2), restarted);

    assertThat(fails(Kind.KEY_NOT_FOUND, () -> store.get("k", tensors.arena)))
        .hasMessageContaining("partially committed");
    store.put("k", shard(after, 0, 0, 2), restarted.withWriters(new Ranks("restarted", 0, 2)));
    assertSame(store.get("k", tensors.arena), after);
  }

  @Test
  void aRankThatRunsAheadInASmallStoreWaitsForTheOther() throws Exception {
    TorchStore small = connect(Server.SMALL);
    long size = 3 * MIB;
    putStep(small, tensors.zeros(UINT8, size), 0, 1);
    Future<?> ahead = putSteps(small, size, 0, 2, 6);
    Eventually.holds(() -> small.stats().get(transport).bytesWritten() >= 2 * size);

    readUntilDone(small, 2 * size, List.of(ahead, putSteps(small, size, 1, 1, 6)));
    assertThat(loadStep(small, tensors.zeros(UINT8, 2 * size), GetOptions.DEFAULT)).isEqualTo(6);
  }

  @Test
  void aFailedPutWithAStepCanBeRetried() {
    Tensor whole = tensors.random(INT32, 65_536);
    Shard second = shard(whole, 0, 1, 2);
    store.put("k", shard(whole, 0, 0, 2), rank(0, 2).withStep(7));
    // A call makes its first request however late it is, so this one opens and then fails.
    PutOptions hurried = rank(1, 2).withStep(7).withTimeout(Duration.ofNanos(1));
    fails(Kind.DEADLINE_EXCEEDED, () -> store.put("k", second, hurried));
    assertThat(store.exists("k")).isFalse();

    store.put("k", second, rank(1, 2).withStep(7));
    assertSame(store.get("k", tensors.arena), whole);
  }

  @Test
  void pipelineStagesMakeOneWholeVersion() {
    List<Tensor> layers = List.of(tensors.random(FLOAT32, 8, 6), tensors.random(BFLOAT16, 6, 6));
    Tensor shared = tensors.random(INT16, 5);
    for (int rank = 0; rank < 4; rank++) {
      assertThat(store.exists("k")).isFalse();
      Shard layer = shard(layers.get(rank / 2), 0, rank % 2, 2);
      store.putStateDict("k", Map.of("layer" + rank / 2, layer, "shared", shared), rank(rank, 4));
    }
    Map<String, Tensor> loaded = store.getStateDict("k", tensors.arena);

    assertThat(loaded).containsOnlyKeys("layer0", "layer1", "shared");
    assertSame(loaded.get("layer0"), layers.get(0));
    assertSame(loaded.get("layer1"), layers.get(1));
    assertSame(loaded.get("shared"), shared);
    assertThat(moved().bytesRead()).isEqualTo(4 * 8 * 6 + 2 * 6 * 6 + 2 * 5);
  }

  @Test
  void threeEntriesFillViewsOfOneFusedParameter() {
    Tensor source = tensors.random(FLOAT32, 12, 4);
    Tensor fused = tensors.zeros(FLOAT32, 12, 4);
    store.putStateDict("k", thirds(source));
    store.getStateDict("k", thirds(fused));
    assertSame(fused, source);
  }

  private static Map<String, Tensor> thirds(Tensor fused) {
    return Map.of(
        "q", chunk(fused, 0, 0, 3), "k", chunk(fused, 0, 1, 3), "v", chunk(fused, 0, 2, 3));
  }

  private static Tensor transposed(Tensor x) {
    return x.view(0, at(x.shape()[1], x.shape()[0]), at(x.strides()[1], x.strides()[0]));
  }

  private static Tensor everyOtherColumn(Tensor x, int first) {
    return x.view(first, at(x.shape()[0], x.shape()[1] / 2), at(x.strides()[0], 2));
  }

  @Test
  void stridedSourcesAndDestinationsLeaveTheirNeighboursAlone() {
    Tensor source = transposed(tensors.random(INT32, 1100, 1000));
    Tensor backing = tensors.zeros(INT32, 1000, 2200);
    store.put("k", source);
    store.get("k", everyOtherColumn(backing, 1));
    assertSame(everyOtherColumn(backing, 1), source);
    assertSame(everyOtherColumn(backing, 0), tensors.zeros(INT32, 1000, 1100));

    Tensor destination = transposed(tensors.zeros(INT32, 1100, 1000));
    store.put("k", everyOtherColumn(backing, 1));
    store.get("k", destination);
    assertSame(destination, source);
  }

  @Test
  void onlyWideFloatsThatAreNotKeptAreCast() {
    Map<String, Tensor> kept =
        Map.of(
            "layer.0.router.bias", tensors.floats(34.50f, 34.51f),
            "steps", tensors.random(INT64, 3),
            "scales", tensors.random(DType.FLOAT8_E4M3FN, 5));
    var entries = new LinkedHashMap<>(kept);
    // The last two lie halfway between bfloat16 values, and go to the even one.
    entries.put("w", tensors.floats(34.50f, 34.51f, 0x1.01p0f, 0x1.03p0f));
    store.putStateDict(
        "k", entries, PutOptions.DEFAULT.withTransferDType(BFLOAT16, "*.router.bias"));

    Map<String, Tensor> loaded = store.getStateDict("k", tensors.arena);
    kept.forEach((name, tensor) -> assertSame(loaded.get(name), tensor));
    assertThat(loaded.get("w").dtype()).isEqualTo(BFLOAT16);
    Tensor widened = tensors.zeros(FLOAT32, 4);
    store.getStateDict("k", Map.of("w", widened), GetOptions.DEFAULT.withSubset());
    assertSame(widened, tensors.floats(34.5f, 34.5f, 1f, 1.015625f));
  }

  @Test
  void tiedWeightsMoveOnce() {
    Tensor weight = tensors.random(BFLOAT16, 256, 64);
    Tensor tied = tensors.zeros(BFLOAT16, 256, 64);
    store.putStateDict("k", Map.of("embed", weight, "head", weight.narrow(0, 0, 256)));
    store.getStateDict("k", Map.of("embed", tied, "head", tied));
    assertSame(tied, weight);
    assertThat(moved()).isEqualTo(new TransportStats(2 * 256 * 64, 2 * 256 * 64, 0));

    Tensor head = tensors.zeros(BFLOAT16, 256, 64);
    store.getStateDict("k", Map.of("embed", fill(tied, 0), "head", head));
    assertSame(tied, weight);
    assertSame(head, weight);
    Map<String, Tensor> fresh = store.getStateDict("k", tensors.arena);
    assertThat(fresh.get("head")).isSameAs(fresh.get("embed"));
  }

  @Test
  void thousandsOfExpertsMakeOneVersion() {
    Tensor experts = tensors.random(BFLOAT16, 6000, 8, 16);
    Tensor halves = tensors.zeros(BFLOAT16, 6000, 8, 8);
    var entries = new LinkedHashMap<String, Tensor>();
    var destinations = new LinkedHashMap<String, Shard>();
    for (int i = 0; i < 6000; i++) {
      String name = "model.experts.%d.weight".formatted(i);
      entries.put(name, experts.narrow(0, i, 1));
      destinations.put(name, Shard.of(halves.narrow(0, i, 1), at(0, 0, 8), at(1, 8, 16)));
    }
    store.putStateDict("k", entries);
    store.getStateDict("k", destinations);
    assertSame(halves, experts.narrow(2, 8, 8));
  }

  @Test
  void aCallEndsOnlyWhenItsBytesHaveLanded() throws Exception {
    Tensor source = tensors.random(UINT8, 48 * MIB);
    Tensor destination = tensors.zeros(UINT8, 48 * MIB);
    Future<?> put = threads.submit(() -> store.put("k", source));
    Eventually.holds(() -> moved().bytesWritten() > 0 || put.isDone());
    try (var _ = Server.LARGE.suspended()) {
      GetOptions brief = GetOptions.DEFAULT.withTimeout(Duration.ofMillis(300));
      TorchStoreException late =
          fails(Kind.DEADLINE_EXCEEDED, () -> store.get("k", destination, brief));
      assertThat(late.retryable()).isTrue();
      assertThat(late.destinationDirty()).isFalse();
    }
    put.get();
    assertThat(onlyByte(destination)).isZero();

    Future<?> get =
        threads.submit(() -> {
          store.get("k", destination);
          assertSameBytes(destination, source);
        });
    Eventually.holds(() -> moved().bytesRead() > 0 || get.isDone());
    try (var _ = Server.LARGE.suspended()) {
      fails(Kind.DEADLINE_EXCEEDED, () -> store.waitFor("k", 0, Duration.ZERO));
    }
    get.get();
  }

  @Test
  void fiftyVersionsPassThroughASmallStoreBesideAPinnedOne() throws Exception {
    TorchStore small = connect(Server.SMALL);
    long size = MIB;
    putStep(small, tensors.zeros(UINT8, size), 0, 1);
    putStep(small, tensors.zeros(UINT8, size), 1, 1);
    long first = small.versions("k").getFirst().number();
    small.pin("k", first);

    readUntilDone(
        small, 2 * size, List.of(putSteps(small, size, 0, 2, 50), putSteps(small, size, 1, 2, 50)));

    GetOptions pinned = GetOptions.DEFAULT.withVersion(first);
    assertThat(loadStep(small, tensors.zeros(UINT8, 2 * size), pinned)).isEqualTo(1);
    assertThat(small.versions("k")).hasSizeLessThanOrEqualTo(3);
  }

  @Test
  @Tag("slow")
  void aTensorOverTwoGibComesBack() {
    Tensor whole = tensors.zeros(BFLOAT16, 248_320, 5120);
    for (int i = 0; i < 194; i++) {
      fill(chunk(whole, 0, i, 194), i + 1);
    }
    store.put("k", whole);
    store.get("k", fill(whole, 0));
    for (int i = 0; i < 194; i++) {
      assertThat(onlyByte(chunk(whole, 0, i, 194))).isEqualTo(i + 1);
    }
  }

  @Test
  @Tag("slow")
  void aGibOfStridesNeedsLittleMemory() throws Exception {
    Tensor source = tensors.random(INT64, 8192, 16_384);
    Tensor destination = fill(tensors.zeros(INT64, 8192, 16_384), 1);
    store.put("k", transposed(source.narrow(0, 0, 512)));
    long before = ownMemoryBytes();

    Future<?> sync =
        threads.submit(() -> {
          store.put("k", transposed(source));
          store.get("k", transposed(destination));
        });
    Eventually.holds(() -> {
      assertThat(ownMemoryBytes() - before).isLessThan(128 * MIB);
      return sync.isDone();
    });
    sync.get();
    assertSameBytes(destination, source);
  }

  private static long ownMemoryBytes() throws IOException {
    return Files.readAllLines(Path.of("/proc/self/status")).stream()
        .filter(line -> line.startsWith("RssAnon"))
        .mapToLong(line -> 1024 * Long.parseLong(line.replaceAll("\\D", "")))
        .sum();
  }
}
