package io.torchstore.client;

import static io.torchstore.wire.ControllerGrpc.getAbandonMethod;

import io.torchstore.protocol.StoreException;
import io.torchstore.wire.AbandonRequest;
import io.torchstore.wire.Key;
import io.torchstore.wire.Put;
import java.time.Duration;
import java.util.List;
import java.util.Queue;
import java.util.concurrent.ConcurrentLinkedQueue;

/**
 * Owns the failed puts that the controller has yet to hear of. It must before the next put of the
 * key, which might otherwise join the wrong version.
 */
final class FailedPuts {
  private static final Duration FIRST_TRY = Duration.ofSeconds(1);

  private final Queue<Put> unreported = new ConcurrentLinkedQueue<>();

  void add(Put put, Controller controller) {
    unreported.add(put);
    boolean interrupted = Thread.interrupted();
    try {
      report(put.getKey(), controller, new Call(FIRST_TRY, () -> false));
    } catch (StoreException _) {
      // The key's next put tries again.
    } finally {
      if (interrupted) {
        Thread.currentThread().interrupt();
      }
    }
  }

  void report(Key key, Controller controller, Call call) {
    for (Put put : List.copyOf(unreported)) {
      if (put.getKey().equals(key)) {
        controller.ask(getAbandonMethod(), AbandonRequest.newBuilder().setPut(put).build(), call);
        unreported.remove(put);
      }
    }
  }
}
