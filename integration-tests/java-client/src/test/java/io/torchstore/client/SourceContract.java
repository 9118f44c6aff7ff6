package io.torchstore.client;

import static io.torchstore.client.DType.FLOAT32;
import static io.torchstore.client.DType.FLOAT64;
import static io.torchstore.client.DType.UINT8;
import static io.torchstore.client.Tensors.assertSame;
import static io.torchstore.client.Tensors.fails;
import static io.torchstore.client.Tensors.fill;
import static io.torchstore.client.Tensors.flip;
import static io.torchstore.client.Tensors.onlyByte;
import static io.torchstore.client.Tensors.transposed;
import static org.assertj.core.api.Assertions.assertThat;

import io.torchstore.client.TorchStoreException.Kind;
import java.util.Arrays;
import java.util.Map;
import java.util.concurrent.ExecutionException;
import java.util.concurrent.Future;
import java.util.concurrent.FutureTask;
import org.junit.jupiter.api.Test;
import org.junit.jupiter.params.ParameterizedTest;
import org.junit.jupiter.params.provider.ValueSource;

/** A version has the values that its ranks agree on, and that they held when their puts began. */
interface SourceContract extends Fixture {
  /** The same elements, with the columns dense instead of the rows. */
  private Tensor byColumns(Tensor whole) {
    Tensor other = transposed(tensors().zeros(whole.dtype(), whole.shape()[1], whole.shape()[0]));
    store().put("scratch", whole);
    store().get("scratch", other);
    store().delete("scratch");
    return other;
  }

  /** The larger is cut into several buffers, in the middle of a word. */
  @ParameterizedTest
  @ValueSource(longs = {3, 2051})
  default void ranksAgreeWhateverTheirStridesAndOneBitPartsThem(long side) {
    Tensor dense = tensors().random(UINT8, side, side);
    Tensor strided = byColumns(dense);
    Tensor beside = tensors().random(FLOAT32, 5);
    Map<String, Tensor> first = Map.of("w", dense, "beside", beside);
    Map<String, Tensor> second = Map.of("w", strided, "beside", beside);
    store().putStateDict("k", first, rank(0, 2).withStep(1));
    store().putStateDict("k", second, rank(1, 2).withStep(1));

    long step = 1;
    for (long offset : new long[] {side + 1, side * side - 1}) {
      PutOptions next = rank(1, 2).withStep(++step);
      store().putStateDict("k", first, rank(0, 2).withStep(step));
      flip(strided, offset);
      assertThat(fails(Kind.INVALID_INPUT, () -> store().putStateDict("k", second, next)))
          .hasMessageContaining("entry \"w\": ranks 0 and 1 both claim all of it");
      flip(strided, offset);
    }
    assertThat(store().describe("k").version().step()).hasValue(1);
  }

  @Test
  default void ranksAreComparedInTheStoredDType() {
    Tensor narrow = tensors().floats(0.1f, -3, 7e20f);
    Tensor wide = tensors().zeros(FLOAT64, 3);
    store().put("k", narrow);
    store().get("k", wide);
    PutOptions casts = rank(1, 2).withTransferDType(FLOAT32);

    // The lowest bit is rounded away, and one of the exponent's is not.
    store().put("k", narrow, rank(0, 2).withStep(1));
    store().put("k", flip(wide, 0), casts.withStep(1));
    store().put("k", narrow, rank(0, 2).withStep(2));
    fails(Kind.INVALID_INPUT, () -> store().put("k", flip(wide, 7), casts.withStep(2)));
    assertThat(store().describe("k").version().step()).hasValue(1);
  }

  /** Runs a put, and the change while the store keeps that from opening. */
  private void changeDuring(Runnable put, Runnable change) throws Exception {
    var task = new FutureTask<>(put, true);
    try (var _ = Server.LARGE.suspended()) {
      Thread thread = Thread.ofPlatform().start(task);
      Eventually.holds(() ->
          Arrays.stream(thread.getStackTrace())
              .anyMatch(frame -> frame.getClassName().equals(Controller.class.getName())));
      change.run();
    }
    task.get();
  }

  @ParameterizedTest
  @ValueSource(longs = {4, 1024})
  default void aSourceThatChangesCommitsNothing(long side) throws Exception {
    Tensor still = tensors().random(UINT8, 100);
    Tensor w = tensors().zeros(FLOAT32, side, side);
    long first = store().putStateDict("k", Map.of("still", still, "w", w));

    for (Tensor view : new Tensor[] {w, transposed(w), w.narrow(1, 0, side / 2)}) {
      Map<String, Tensor> entries = Map.of("still", still, "w", view);
      changeDuring(
          () ->
              assertThat(fails(Kind.PUT_ABORTED, () -> store().putStateDict("k", entries)))
                  .hasMessageContaining("entry \"w\" changed during the put"),
          () -> fill(w.narrow(0, side / 2, side / 2), 1));
      fill(w, 0);
    }
    assertThat(store().versions("k")).extracting(Version::number).containsExactly(first);
  }

  @Test
  default void memoryBetweenAViewsElementsMayChange() throws Exception {
    Tensor whole = tensors().zeros(UINT8, 3, 1000);
    Tensor view = whole.narrow(1, 0, 10);
    store().put("k", view);
    changeDuring(
        () -> store().put("k", view),
        () -> {
          for (int row = 0; row < 3; row++) {
            fill(whole.narrow(0, row, 1).narrow(1, 10, 990), 1);
          }
        });
    assertSame(store().get("k", tensors().arena), tensors().zeros(UINT8, 3, 10));
  }

  @Test
  default void aWriteInMidCopyNeverTearsAVersion() throws Exception {
    Tensor source = fill(tensors().zeros(UINT8, 48 * MIB), 1);
    Future<?> put = threads().submit(() -> store().put("k", source));
    Eventually.holds(() -> moved().bytesWritten() > 0 || put.isDone());
    fill(source, 2);
    try {
      put.get();
      store().get("k", source);
      assertThat(onlyByte(source)).isEqualTo(1);
    } catch (ExecutionException refused) {
      assertThat(refused).hasMessageContaining("the value changed during the put");
      assertThat(store().exists("k")).isFalse();
    }
  }
}
