package io.torchstore.volume.fanout;

import com.google.common.util.concurrent.Uninterruptibles;
import org.jspecify.annotations.Nullable;

/**
 * One read into an arena. Its thread is not virtual, since a transport may block in native code.
 */
final class Chunk {
  /** In the piece. */
  final long end;

  private final Thread thread;
  private boolean landed;
  private @Nullable RuntimeException failure;

  Chunk(long end, Runnable read) {
    this.end = end;
    thread = Thread.ofPlatform().daemon().name("pull-chunk").unstarted(() -> run(read));
    thread.start();
  }

  private void run(Runnable read) {
    try {
      read.run();
      landed = true;
    } catch (RuntimeException thrown) {
      failure = thrown;
    }
  }

  boolean hasEnded() {
    return !thread.isAlive();
  }

  /** Returns once its bytes have landed, or throws why they have not. */
  void await() throws InterruptedException {
    thread.join();
    if (!landed) {
      throw failure == null ? new IllegalStateException("a chunk's thread died") : failure;
    }
  }

  void cancel() {
    thread.interrupt();
  }

  /** Returns once nothing touches its memory. */
  void awaitEnd() {
    Uninterruptibles.joinUninterruptibly(thread);
  }
}
