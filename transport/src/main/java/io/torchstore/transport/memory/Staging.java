package io.torchstore.transport.memory;

import java.lang.foreign.Arena;
import java.lang.foreign.MemorySegment;
import java.util.List;
import java.util.concurrent.ArrayBlockingQueue;
import java.util.concurrent.BlockingQueue;

/**
 * A borrowed native buffer that a piece's bytes pass through. It is pinned if they are on a GPU.
 */
public final class Staging implements AutoCloseable {
  /** It stays in a core's cache between the copy into it and the copy out of it. */
  private static final int HOST_BYTES = 256 << 10;

  /** Enough to hide the fixed cost of a copy from a GPU. */
  private static final int PINNED_BYTES = 2 << 20;

  private static final Spans NO_PIECE = new Spans(List.of());
  private static final int SPARE = 64;
  private static final BlockingQueue<Staging> SPARE_HOST = new ArrayBlockingQueue<>(SPARE);
  private static final BlockingQueue<Staging> SPARE_PINNED = new ArrayBlockingQueue<>(SPARE);

  private final Arena lifetime = Arena.ofShared();
  private final BlockingQueue<Staging> home;
  private final MemorySegment bytes;

  private Staging(Spans piece, BlockingQueue<Staging> home) {
    this.home = home;
    bytes = allocate(piece, piece.onGpu() ? PINNED_BYTES : HOST_BYTES, lifetime);
  }

  /** A buffer to keep. */
  public static MemorySegment allocate(Spans piece, int sizeBytes, Arena lifetime) {
    return piece.onGpu()
        ? ((GpuMemory) piece.spans().getFirst().memory()).gpu().pinned(sizeBytes, lifetime)
        : lifetime.allocate(sizeBytes, 4096);
  }

  /** One that is not pinned. */
  public static Staging borrow() {
    return borrowFor(NO_PIECE);
  }

  public static Staging borrowFor(Spans piece) {
    BlockingQueue<Staging> home = piece.onGpu() ? SPARE_PINNED : SPARE_HOST;
    Staging spare = home.poll();
    return spare == null ? new Staging(piece, home) : spare;
  }

  public MemorySegment bytes() {
    return bytes;
  }

  @Override
  public void close() {
    if (!home.offer(this)) {
      lifetime.close();
    }
  }
}
