package io.torchstore.transport.ucx;

import com.google.protobuf.ByteString;
import io.torchstore.protocol.StoreException;
import io.torchstore.transport.ucx.Wire.Status;
import io.torchstore.wire.ErrorCode;
import java.time.Duration;
import java.util.ArrayDeque;
import java.util.Deque;
import java.util.List;
import org.jspecify.annotations.Nullable;
import org.openucx.jucx.UcxException;
import org.openucx.jucx.ucp.UcpEndpoint;
import org.openucx.jucx.ucp.UcpEndpointParams;
import org.openucx.jucx.ucp.UcpWorker;

/**
 * The endpoint to one other worker, and the batches that use it. The calling {@link Loop} owns it.
 */
final class Endpoint {
  private static final int WINDOW_OPERATIONS = 256;

  /** One client's call that withdraws its memory breaks the endpoint for its other calls too. */
  private static final Duration WORTH_REPEATING = Duration.ofSeconds(2);

  private static final class Flying {
    final Batch.Step step;
    final Wire.Progress progress;
    @Nullable Batch batch;

    Flying(Batch.Step step, Wire.Progress progress, Batch batch) {
      this.step = step;
      this.progress = progress;
      this.batch = batch;
    }
  }

  final Deque<Batch> batches = new ArrayDeque<>();
  int remotes;

  /** When an operation last completed. Any thread may read it. */
  volatile long heardNanos = System.nanoTime();

  private final Wire wire;
  private final UcpWorker worker;
  private final ByteString address;
  private final Runnable onFailure;
  private final Deque<Flying> flight = new ArrayDeque<>();
  private long flightBytes;
  private @Nullable UcpEndpoint endpoint;
  private long epoch;
  private String failure = "";

  /** {@code onFailure} must see that it is advanced. */
  Endpoint(Wire wire, UcpWorker worker, ByteString address, Runnable onFailure) {
    this.wire = wire;
    this.worker = worker;
    this.address = address;
    this.onFailure = onFailure;
  }

  boolean isAtRest() {
    return batches.isEmpty() && flight.isEmpty() && failure.isEmpty();
  }

  boolean isOpen() {
    return endpoint != null;
  }

  /** Returns whether there may be more to do before the next event. */
  boolean advance() {
    boolean changed = reap();
    if (!failure.isEmpty()) {
      String message = "the peer's UCX was lost (%s)".formatted(failure);
      batches.forEach(
          batch -> batch.fail(new StoreException(ErrorCode.UNAVAILABLE, message, WORTH_REPEATING)));
      close();
      changed = true;
    }
    for (Batch batch : List.copyOf(batches)) {
      if (batch.error() != null && batch.underWay > 0 && isOpen()) {
        abandon(batch);
        changed = true;
      }
      if (batch.underWay == 0 && !batch.hasMore()) {
        batches.remove(batch);
        batch.ended.countDown();
      }
    }
    return start() || changed;
  }

  private boolean reap() {
    int before = flight.size();
    while (!flight.isEmpty() && flight.getFirst().progress.status() != Status.UNDER_WAY) {
      Flying done = flight.removeFirst();
      flightBytes -= done.step.operation().local().sizeBytes();
      Status status = done.progress.status();
      Batch batch = done.batch;
      if (batch != null) {
        batch.underWay--;
      }
      if (status == Status.LANDED) {
        heardNanos = System.nanoTime();
      } else if (status == Status.FAILED && isOpen()) {
        failure = failure.isEmpty() ? "an operation failed" : failure;
      } else if (batch != null && status == Status.FAILED) {
        batch.waiting.add(done.step); // The endpoint was closed, perhaps to end another batch.
      } else if (batch != null) {
        batch.fail(new StoreException(ErrorCode.UNAVAILABLE, "the peer has withdrawn that memory"));
      }
    }
    return flight.size() < before;
  }

  private void abandon(Batch batch) {
    List<Flying> its = flight.stream().filter(each -> batch.equals(each.batch)).toList();
    if (its.stream().allMatch(each -> each.progress.abandon())) {
      its.forEach(each -> each.batch = null);
      batch.underWay = 0;
    } else {
      close();
    }
  }

  /** Takes one operation from each batch in turn, so that a small one waits for no large one. */
  private boolean start() {
    boolean started = false;
    for (int skipped = 0; skipped < batches.size() && hasRoom(); ) {
      Batch batch = batches.removeFirst();
      batches.addLast(batch);
      if (batch.hasMore()) {
        start(batch, batch.waiting.removeFirst());
        started = true;
        skipped = 0;
      } else {
        skipped++;
      }
    }
    return started;
  }

  private void start(Batch batch, Batch.Step step) {
    try {
      UcpEndpoint open = open();
      var key = step.remote().keyFor(open, epoch);
      flight.add(new Flying(step, wire.start(step.operation(), open, key), batch));
      flightBytes += step.operation().local().sizeBytes();
      batch.underWay++;
    } catch (UcxException refused) {
      batch.fail(Library.cannot("reach the peer", refused));
    }
  }

  /** UCX may crash if it is given more for an endpoint that has failed. */
  private boolean hasRoom() {
    return failure.isEmpty()
        && (flight.isEmpty()
            || (isOpen()
                && flight.getLast().progress.status() != Status.FAILED
                && flight.size() < WINDOW_OPERATIONS
                && flightBytes < wire.windowBytes()));
  }

  private UcpEndpoint open() {
    if (endpoint == null) {
      long opened = ++epoch;
      var params =
          new UcpEndpointParams()
              .setUcpAddress(Remote.direct(address))
              .setPeerErrorHandlingMode()
              .setErrorHandler((_, _, cause) -> {
                if (opened == epoch && isOpen()) {
                  failure = cause;
                  onFailure.run();
                }
              });
      endpoint = worker.newEndpoint(params);
    }
    return endpoint;
  }

  /** What is under way then fails soon, with no help from the peer. */
  void close() {
    UcpEndpoint closing = endpoint;
    endpoint = null;
    failure = "";
    flight.forEach(each -> each.progress.lose());
    try {
      if (closing != null) {
        closing.closeNonBlockingForce();
      }
    } catch (UcxException _) {
      // It repeats the error that the endpoint had, and has closed it.
    }
  }
}
