package io.torchstore.client;

import io.grpc.Status;
import io.grpc.StatusRuntimeException;
import io.torchstore.wire.Put;
import java.time.Duration;
import java.util.HashMap;
import java.util.List;
import java.util.Map;
import java.util.concurrent.locks.LockSupport;

/**
 * Tells the controller that this process still runs while its runs await ranks, which might
 * otherwise be taken for a new start of the job. Owns one put of each such run, and a thread while
 * there is any.
 */
final class Heartbeats implements AutoCloseable {
  private static final Duration INTERVAL = Duration.ofSeconds(1);
  private static final Duration PATIENCE = Duration.ofSeconds(3);

  private final Controller controller;
  private final Map<String, Put> byRun = new HashMap<>();
  private boolean beating;

  Heartbeats(Controller controller) {
    this.controller = controller;
  }

  /** Follows a put whose run awaits ranks. */
  synchronized void awaited(Put put) {
    if (Instance.isProcess(put)) {
      byRun.put(put.getWriter().getRun(), put);
      if (!beating) {
        Thread.ofPlatform().daemon().name("torchstore-heartbeat").start(this::beat);
        beating = true;
      }
    }
  }

  /** Follows a put that may have begun its run all the same. The first answer will say. */
  synchronized void failed(Put put) {
    if (put.getWriter().getSize() > 1 && !byRun.containsKey(put.getWriter().getRun())) {
      awaited(put);
    }
  }

  private void beat() {
    for (List<Put> due = awaitNext(); !due.isEmpty(); due = awaitNext()) {
      due.stream().filter(put -> !isStillAwaited(put)).forEach(this::end);
    }
  }

  private List<Put> awaitNext() {
    LockSupport.parkNanos(INTERVAL.toNanos());
    synchronized (this) {
      beating = !byRun.isEmpty();
      return List.copyOf(byRun.values());
    }
  }

  private boolean isStillAwaited(Put put) {
    try {
      return controller.heartbeat(put, PATIENCE);
    } catch (StatusRuntimeException failure) {
      // A controller that does not know the call does not fence either. Any other may come back.
      return failure.getStatus().getCode() != Status.Code.UNIMPLEMENTED;
    }
  }

  private synchronized void end(Put put) {
    byRun.remove(put.getWriter().getRun(), put);
  }

  /** Ranks that come later then join, as they would not after a crash. */
  @Override
  public void close() {
    List<Put> last;
    synchronized (this) {
      last = List.copyOf(byRun.values());
      byRun.clear();
    }
    last.stream()
        .findAny()
        .ifPresent(put -> isStillAwaited(put.toBuilder().setFinished(true).build()));
  }
}
