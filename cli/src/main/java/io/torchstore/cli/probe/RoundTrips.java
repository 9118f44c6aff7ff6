package io.torchstore.cli.probe;

import io.torchstore.cli.client.Exit;
import io.torchstore.cli.client.Failure;
import io.torchstore.client.DType;
import io.torchstore.client.PutOptions;
import io.torchstore.client.Tensor;
import io.torchstore.client.TorchStore;
import java.lang.foreign.Arena;
import java.lang.foreign.MemorySegment;
import java.time.Duration;
import java.util.SplittableRandom;

/** Puts a tensor under a throw-away key, gets it back and compares. Owns both ends' memory. */
final class RoundTrips implements AutoCloseable {
  record Timing(long putNanos, long getNanos) {}

  /** For when the command is killed before it deletes the key. */
  private static final PutOptions SHORT_LIVED = PutOptions.DEFAULT.withTtl(Duration.ofMinutes(5));

  /** A prime, so that a block that lands in another's place differs from it. */
  private static final int PERIOD_BYTES = 65_537;

  private static final int SHIFT_BYTES = 64;

  private final Arena arena = Arena.ofShared();
  private final MemorySegment noise;
  private final Tensor target;
  private final long sizeBytes;
  private long trips;

  RoundTrips(long sizeBytes) {
    this.sizeBytes = sizeBytes;
    target = Tensor.allocate(arena, DType.UINT8, sizeBytes);
    noise = arena.allocate(sizeBytes + PERIOD_BYTES, SHIFT_BYTES);
    byte[] period = new byte[PERIOD_BYTES];
    new SplittableRandom().nextBytes(period);
    for (long at = 0; at < noise.byteSize(); at += PERIOD_BYTES) {
      long length = Math.min(PERIOD_BYTES, noise.byteSize() - at);
      MemorySegment.copy(MemorySegment.ofArray(period), 0, noise, at, length);
    }
  }

  /** Each trip has other bytes, so what the last one left in the store or here cannot pass. */
  Timing make(TorchStore store) {
    long shift = trips++ % (PERIOD_BYTES / SHIFT_BYTES) * SHIFT_BYTES;
    Tensor source = Tensor.of(noise.asSlice(shift), DType.UINT8, sizeBytes);
    String key = ThrowawayKeys.next(store);
    try {
      long start = System.nanoTime();
      store.put(key, source, SHORT_LIVED);
      long stored = System.nanoTime();
      store.get(key, target);
      var timing = new Timing(stored - start, System.nanoTime() - stored);
      long wrong = source.segment().mismatch(target.segment());
      if (wrong >= 0) {
        throw new Failure(Exit.OTHER, "byte %d came back changed".formatted(wrong));
      }
      return timing;
    } finally {
      ThrowawayKeys.delete(store, key);
    }
  }

  /** A failure's message without the throw-away key, which means nothing to a user. */
  static String cause(RuntimeException failure) {
    return String.valueOf(failure.getMessage())
        .replaceFirst("^cannot (put|get) \"torchstore-probe[^\"]*\": ", "");
  }

  @Override
  public void close() {
    arena.close();
  }
}
