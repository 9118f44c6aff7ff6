package io.torchstore.transport.ucx;

import io.torchstore.transport.memory.Spans;
import io.torchstore.transport.memory.Staging;
import java.lang.foreign.Arena;
import java.util.Map;
import java.util.Queue;
import java.util.concurrent.ConcurrentHashMap;
import java.util.concurrent.ConcurrentLinkedDeque;
import java.util.concurrent.Semaphore;
import java.util.function.Consumer;

/** A worker's buffers for packing, which are registered once and kept. */
final class Buffers {
  private static final int BUFFER_BYTES = 1 << 20;
  private static final int MOST = 64;
  private static final Map<Kind, Buffers> BY_KIND = new ConcurrentHashMap<>();

  /** A GPU's bytes need a pinned buffer. */
  private record Kind(Worker worker, boolean isPinned) {}

  private final Semaphore tickets = new Semaphore(MOST);
  private final Queue<Local> idle = new ConcurrentLinkedDeque<>();

  private Buffers() {}

  /** UCX registers any surplus buffer for each operation. */
  static void lend(Worker worker, Spans piece, Consumer<Local> use) {
    Buffers pool = BY_KIND.computeIfAbsent(new Kind(worker, piece.onGpu()), _ -> new Buffers());
    if (!pool.tickets.tryAcquire()) {
      try (var staging = Staging.borrowFor(piece)) {
        use.accept(Local.of(staging.bytes()));
      }
      return;
    }
    Local buffer = pool.idle.poll();
    try {
      buffer = buffer == null ? allocate(worker, piece) : buffer;
      use.accept(buffer);
    } finally {
      if (buffer != null) {
        pool.idle.add(buffer);
      }
      pool.tickets.release();
    }
  }

  private static Local allocate(Worker worker, Spans piece) {
    Local bare = Local.of(Staging.allocate(piece, BUFFER_BYTES, Arena.global()));
    return new Local(bare.address(), BUFFER_BYTES, false, worker.register(bare, true));
  }
}
