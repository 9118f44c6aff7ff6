package io.torchstore.client;

import io.torchstore.protocol.StoreException;
import io.torchstore.wire.Key;
import io.torchstore.wire.Put;
import java.time.Duration;
import java.util.List;
import java.util.Queue;
import java.util.concurrent.ConcurrentLinkedQueue;

/**
 * Owns the failed puts that the controller has yet to hear of. It must before the next put of the
 * key, which might otherwise join the wrong version, or be overtaken by the failed one's request.
 */
final class FailedPuts {
  private static final Duration FIRST_TRY = Duration.ofSeconds(1);

  private final Controller controller;
  private final Heartbeats heartbeats;
  private final Queue<Put> unreported = new ConcurrentLinkedQueue<>();

  FailedPuts(Controller controller, Heartbeats heartbeats) {
    this.controller = controller;
    this.heartbeats = heartbeats;
  }

  void add(Put put) {
    unreported.add(put);
    boolean interrupted = Thread.interrupted();
    try {
      report(put.getKey(), new Call(FIRST_TRY, () -> false));
    } catch (StoreException _) {
      // The key's next put tries again.
    } finally {
      heartbeats.failed(put);
      if (interrupted) {
        Thread.currentThread().interrupt();
      }
    }
  }

  void report(Key key, Call call) {
    for (Put put : List.copyOf(unreported)) {
      if (put.getKey().equals(key)) {
        controller.abandon(put, call);
        unreported.remove(put);
      }
    }
  }
}
