package io.torchstore.volume.ledger;

import com.google.common.util.concurrent.Uninterruptibles;
import java.time.Duration;
import java.util.List;
import java.util.concurrent.ExecutorService;
import java.util.concurrent.ScheduledExecutorService;
import java.util.concurrent.ScheduledThreadPoolExecutor;
import java.util.concurrent.ThreadPoolExecutor;

/**
 * Owns the threads that wait for one volume's disk. A piece has only a few tasks queued, and what
 * comes after {@link #close} is dropped.
 */
final class DiskThreads implements AutoCloseable {
  private static final Duration STOP = Duration.ofSeconds(2);

  /** For the writes and removals that nobody waits for. One thread leaves the cores to syncs. */
  final ScheduledExecutorService behind = pool("disk-behind", 1);

  /** For the writes that a put waits for. */
  final ExecutorService urgent = pool("disk-write", 4);

  final ExecutorService loads = pool("disk-load", 4);

  /** For the checks that let a piece leave memory. */
  final ScheduledExecutorService checks = pool("disk-check", 2);

  final ScheduledExecutorService scrub = pool("disk-scrub", 1);

  private static ScheduledExecutorService pool(String name, int threads) {
    return new ScheduledThreadPoolExecutor(
        threads,
        Thread.ofPlatform().daemon().name(name).factory(),
        new ThreadPoolExecutor.DiscardPolicy());
  }

  @Override
  public void close() {
    List<ExecutorService> all = List.of(behind, urgent, loads, checks, scrub);
    all.forEach(ExecutorService::shutdownNow);
    for (ExecutorService each : all) {
      // A thread that hangs on the disk ends with the process.
      var _ = Uninterruptibles.awaitTerminationUninterruptibly(each, STOP);
    }
  }
}
