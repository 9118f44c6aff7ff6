package io.torchstore.client;

import static io.torchstore.client.DType.BFLOAT16;
import static io.torchstore.client.DType.FLOAT32;
import static io.torchstore.client.DType.INT16;
import static io.torchstore.client.DType.INT32;
import static io.torchstore.client.DType.UINT8;
import static io.torchstore.client.Tensors.assertSame;
import static io.torchstore.client.Tensors.at;
import static io.torchstore.client.Tensors.chunk;
import static io.torchstore.client.Tensors.fails;
import static io.torchstore.client.Tensors.fill;
import static io.torchstore.client.Tensors.onlyByte;
import static io.torchstore.client.Tensors.shard;
import static org.assertj.core.api.Assertions.assertThat;

import io.torchstore.client.TorchStoreException.Kind;
import java.time.Duration;
import java.util.List;
import java.util.Map;
import java.util.concurrent.Future;
import org.junit.jupiter.api.Test;

/** A version is whole or absent, however its ranks and its readers overlap. */
interface VersionContract extends Fixture {
  @Test
  default void ranksThatClaimOneBoxWithDifferentValuesAreRefused() {
    Tensor whole = tensors().random(FLOAT32, 64, 48);
    store().put("k", Shard.of(chunk(whole, 0, 0, 2), at(0, 0), at(32, 48)), rank(0, 2));
    Shard other = Shard.of(chunk(whole, 0, 1, 2), at(0, 0), at(32, 48));

    assertThat(fails(Kind.INVALID_INPUT, () -> store().put("k", other, rank(1, 2))))
        .hasMessageContaining("with different values");
    assertThat(store().exists("k")).isFalse();
  }

  /** Puts half of two entries, whose every byte is the step. */
  private void putStep(TorchStore client, Tensor held, int rank, int step) {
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
    Tensor held = tensors().zeros(UINT8, sizeBytes);
    return threads()
        .submit(() -> {
          for (int step = first; step <= last; step++) {
            putStep(client, held, rank, step);
          }
        });
  }

  private void readUntilDone(TorchStore client, long sizeBytes, List<Future<?>> writers)
      throws Exception {
    Tensor held = tensors().zeros(UINT8, sizeBytes);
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
  default void noReadMixesSteps() throws Exception {
    long size = 64 << 10;
    readUntilDone(
        store(),
        2 * size,
        List.of(putSteps(store(), size, 0, 1, 200), putSteps(store(), size, 1, 1, 200)));
    assertThat(loadStep(store(), tensors().zeros(UINT8, 2 * size), GetOptions.DEFAULT))
        .isEqualTo(200);
  }

  @Test
  default void aRestartedRunNeverCompletesTheVersionOfTheRunBefore() {
    Tensor before = fill(tensors().zeros(UINT8, 64), 1);
    Tensor after = fill(tensors().zeros(UINT8, 64), 2);
    var restarted = PutOptions.DEFAULT.withWriters(new Ranks("restarted", 1, 2));
    store().put("k", shard(before, 0, 0, 2), rank(0, 2));
    store().put("k", shard(after, 0, 1, 2), restarted);

    assertThat(fails(Kind.KEY_NOT_FOUND, () -> store().get("k", tensors().arena)))
        .hasMessageContaining("partially committed");
    store().put("k", shard(after, 0, 0, 2), restarted.withWriters(new Ranks("restarted", 0, 2)));
    assertSame(store().get("k", tensors().arena), after);
  }

  @Test
  default void aRankThatRunsAheadInASmallStoreWaitsForTheOther() throws Exception {
    TorchStore small = connect(Server.SMALL);
    long size = 3 * MIB;
    putStep(small, tensors().zeros(UINT8, size), 0, 1);
    Future<?> ahead = putSteps(small, size, 0, 2, 6);
    Eventually.holds(() -> small.stats().get(transport()).bytesWritten() >= 2 * size);

    readUntilDone(small, 2 * size, List.of(ahead, putSteps(small, size, 1, 1, 6)));
    assertThat(loadStep(small, tensors().zeros(UINT8, 2 * size), GetOptions.DEFAULT)).isEqualTo(6);
  }

  @Test
  default void aFailedPutWithAStepCanBeRetried() {
    Tensor whole = tensors().random(INT32, 65_536);
    Shard second = shard(whole, 0, 1, 2);
    store().put("k", shard(whole, 0, 0, 2), rank(0, 2).withStep(7));
    // A call makes its first request however late it is, so this one opens and then fails.
    PutOptions hurried = rank(1, 2).withStep(7).withTimeout(Duration.ofNanos(1));
    fails(Kind.DEADLINE_EXCEEDED, () -> store().put("k", second, hurried));
    assertThat(store().exists("k")).isFalse();

    store().put("k", second, rank(1, 2).withStep(7));
    assertSame(store().get("k", tensors().arena), whole);
  }

  @Test
  default void pipelineStagesMakeOneWholeVersion() {
    List<Tensor> layers =
        List.of(tensors().random(FLOAT32, 8, 6), tensors().random(BFLOAT16, 6, 6));
    Tensor shared = tensors().random(INT16, 5);
    for (int rank = 0; rank < 4; rank++) {
      assertThat(store().exists("k")).isFalse();
      Shard layer = shard(layers.get(rank / 2), 0, rank % 2, 2);
      store().putStateDict("k", Map.of("layer" + rank / 2, layer, "shared", shared), rank(rank, 4));
    }
    Map<String, Tensor> loaded = store().getStateDict("k", tensors().arena);

    assertThat(loaded).containsOnlyKeys("layer0", "layer1", "shared");
    assertSame(loaded.get("layer0"), layers.get(0));
    assertSame(loaded.get("layer1"), layers.get(1));
    assertSame(loaded.get("shared"), shared);
    assertThat(moved().bytesRead()).isEqualTo(4 * 8 * 6 + 2 * 6 * 6 + 2 * 5);
  }

  @Test
  default void fiftyVersionsPassThroughASmallStoreBesideAPinnedOne() throws Exception {
    TorchStore small = connect(Server.SMALL);
    long size = MIB;
    putStep(small, tensors().zeros(UINT8, size), 0, 1);
    putStep(small, tensors().zeros(UINT8, size), 1, 1);
    long first = small.versions("k").getFirst().number();
    small.pin("k", first);

    readUntilDone(
        small, 2 * size, List.of(putSteps(small, size, 0, 2, 50), putSteps(small, size, 1, 2, 50)));

    GetOptions pinned = GetOptions.DEFAULT.withVersion(first);
    assertThat(loadStep(small, tensors().zeros(UINT8, 2 * size), pinned)).isEqualTo(1);
    assertThat(small.versions("k")).hasSizeLessThanOrEqualTo(3);
  }
}
