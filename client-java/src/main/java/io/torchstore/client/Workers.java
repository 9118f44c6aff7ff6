package io.torchstore.client;

import com.google.common.base.Throwables;
import java.time.Duration;
import java.util.List;
import java.util.concurrent.ConcurrentLinkedQueue;
import java.util.concurrent.CountDownLatch;
import java.util.concurrent.ExecutorService;
import java.util.concurrent.Executors;
import java.util.concurrent.TimeUnit;
import java.util.concurrent.atomic.AtomicReference;

/** A client's threads. They are platform threads, since copies and CUDA calls never yield. */
final class Workers implements AutoCloseable {
  private static final int MOST_THREADS_A_CALL = 16;
  private static final Duration LINGER = Duration.ofSeconds(1);

  private final ExecutorService pool =
      Executors.newCachedThreadPool(Thread.ofPlatform().daemon().name("torchstore-", 0).factory());

  /** Runs tasks in order, several at once. When it returns or throws, none is running. */
  void runAll(List<Runnable> tasks, Call call) {
    var waiting = new ConcurrentLinkedQueue<>(tasks);
    var failure = new AtomicReference<Throwable>();
    int threads = Math.clamp(tasks.size(), 1, MOST_THREADS_A_CALL);
    var done = new CountDownLatch(threads);
    Runnable work =
        () -> {
          try {
            for (Runnable task = waiting.poll(); task != null; task = waiting.poll()) {
              task.run();
            }
          } catch (RuntimeException | Error thrown) {
            failure.compareAndSet(null, thrown);
            waiting.clear();
          } finally {
            done.countDown();
          }
        };
    for (int helper = 1; helper < threads; helper++) {
      pool.execute(work);
    }
    work.run();
    awaitAll(done, call);
    Throwable thrown = failure.get();
    if (thrown != null) {
      Throwables.throwIfUnchecked(thrown);
    }
  }

  private static void awaitAll(CountDownLatch done, Call call) {
    boolean interrupted = false;
    while (done.getCount() > 0) {
      try {
        done.await();
      } catch (InterruptedException stillCopying) {
        call.noteInterrupt();
        interrupted = true;
      }
    }
    if (interrupted) {
      Thread.currentThread().interrupt();
    }
  }

  /** Runs a task off the caller's clock. */
  void later(Runnable task) {
    pool.execute(task);
  }

  /** Gives the last releases a moment, so that a program that now exits leaves no lease behind. */
  @Override
  public void close() {
    pool.shutdown();
    try {
      pool.awaitTermination(LINGER.toMillis(), TimeUnit.MILLISECONDS);
    } catch (InterruptedException hurried) {
      Thread.currentThread().interrupt();
    }
  }
}
