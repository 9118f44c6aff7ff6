package io.torchstore.client;

import static io.torchstore.client.DType.BFLOAT16;
import static io.torchstore.client.DType.INT64;
import static io.torchstore.client.DType.UINT8;
import static io.torchstore.client.Tensors.assertSameBytes;
import static io.torchstore.client.Tensors.chunk;
import static io.torchstore.client.Tensors.fails;
import static io.torchstore.client.Tensors.fill;
import static io.torchstore.client.Tensors.onlyByte;
import static io.torchstore.client.Tensors.transposed;
import static org.assertj.core.api.Assertions.assertThat;

import io.torchstore.client.TorchStoreException.Kind;
import java.io.IOException;
import java.nio.file.Files;
import java.nio.file.Path;
import java.time.Duration;
import java.util.concurrent.Future;
import org.junit.jupiter.api.Tag;
import org.junit.jupiter.api.Test;

/** Copies that take long enough to be caught half-way, or that could outgrow a limit. */
interface LargeCopyContract extends Fixture {
  @Test
  default void aCallEndsOnlyWhenItsBytesHaveLanded() throws Exception {
    Tensor source = tensors().random(UINT8, 48 * MIB);
    Tensor destination = tensors().zeros(UINT8, 48 * MIB);
    Future<?> put = threads().submit(() -> store().put("k", source));
    Eventually.holds(() -> moved().bytesWritten() > 0 || put.isDone());
    try (var _ = Server.LARGE.suspended()) {
      GetOptions brief = GetOptions.DEFAULT.withTimeout(Duration.ofMillis(300));
      TorchStoreException late =
          fails(Kind.DEADLINE_EXCEEDED, () -> store().get("k", destination, brief));
      assertThat(late.retryable()).isTrue();
      assertThat(late.destinationDirty()).isFalse();
    }
    put.get();
    assertThat(onlyByte(destination)).isZero();

    Future<?> get =
        threads()
            .submit(() -> {
              store().get("k", destination);
              assertSameBytes(destination, source);
            });
    Eventually.holds(() -> moved().bytesRead() > 0 || get.isDone());
    try (var _ = Server.LARGE.suspended()) {
      fails(Kind.DEADLINE_EXCEEDED, () -> store().waitFor("k", 0, Duration.ZERO));
    }
    get.get();
  }

  @Test
  @Tag("slow")
  default void aTensorOverTwoGibComesBack() {
    Tensor whole = tensors().zeros(BFLOAT16, 248_320, 5120);
    for (int i = 0; i < 194; i++) {
      fill(chunk(whole, 0, i, 194), i + 1);
    }
    store().put("k", whole);
    store().get("k", fill(whole, 0));
    for (int i = 0; i < 194; i++) {
      assertThat(onlyByte(chunk(whole, 0, i, 194))).isEqualTo(i + 1);
    }
  }

  @Test
  @Tag("slow")
  default void aGibOfStridesNeedsLittleMemory() throws Exception {
    Tensor source = tensors().random(INT64, 8192, 16_384);
    Tensor destination = fill(tensors().zeros(INT64, 8192, 16_384), 1);
    store().put("k", transposed(source.narrow(0, 0, 512)));
    long before = ownMemoryBytes();

    Future<?> sync =
        threads()
            .submit(() -> {
              store().put("k", transposed(source));
              store().get("k", transposed(destination));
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
