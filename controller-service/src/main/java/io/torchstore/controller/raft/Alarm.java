package io.torchstore.controller.raft;

import java.time.InstantSource;
import java.util.concurrent.Future;
import java.util.concurrent.ScheduledThreadPoolExecutor;
import java.util.concurrent.ThreadPoolExecutor;
import java.util.concurrent.TimeUnit;
import org.jspecify.annotations.Nullable;

/** Rings once at the earliest time that it was set for, so that an idle catalog is never polled. */
final class Alarm implements AutoCloseable {
  private final ScheduledThreadPoolExecutor timer =
      new ScheduledThreadPoolExecutor(
          1,
          Thread.ofPlatform().daemon().name("catalog-alarm").factory(),
          new ThreadPoolExecutor.DiscardPolicy());
  private final InstantSource clock;
  private final Runnable action;
  private long dueMillis = Long.MAX_VALUE;
  private @Nullable Future<?> pending;

  Alarm(InstantSource clock, Runnable action) {
    this.clock = clock;
    this.action = action;
    timer.setRemoveOnCancelPolicy(true);
  }

  synchronized void setFor(long millis) {
    if (millis < dueMillis) {
      if (pending != null) {
        pending.cancel(false);
      }
      dueMillis = millis;
      pending = timer.schedule(this::ring, millis - clock.millis(), TimeUnit.MILLISECONDS);
    }
  }

  private void ring() {
    synchronized (this) {
      dueMillis = Long.MAX_VALUE;
    }
    action.run();
  }

  @Override
  public void close() {
    timer.shutdownNow();
  }
}
