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
  private static final Map<Worker, Buffers> BY_WORKER = new ConcurrentHashMap<>();

  private final Semaphore tickets = new Semaphore(MOST);
  private final Queue<Local> idle = new ConcurrentLinkedDeque<>();

  private Buffers() {}

  /** A GPU's bytes need a pinned buffer. UCX registers that for each operation, and any surplus. */
  static void lend(Worker worker, Spans piece, Consumer<Local> use) {
    Buffers pool = BY_WORKER.computeIfAbsent(worker, _ -> new Buffers());
    if (piece.onGpu() || !pool.tickets.tryAcquire()) {
      try (var staging = Staging.borrowFor(piece)) {
        use.accept(Local.of(staging.bytes()));
      }
      return;
    }
    Local buffer = pool.idle.poll();
    try {
      buffer = buffer == null ? allocate(worker) : buffer;
      use.accept(buffer);
    } finally {
      if (buffer != null) {
        pool.idle.add(buffer);
      }
      pool.tickets.release();
    }
  }

  private static Local allocate(Worker worker) {
    Local bare = Local.of(Arena.global().allocate(BUFFER_BYTES, 4096));
    return new Local(bare.address(), BUFFER_BYTES, false, worker.register(bare, true));
  }
}
