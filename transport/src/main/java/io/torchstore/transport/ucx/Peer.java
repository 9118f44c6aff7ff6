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

/** The endpoint to one other worker, and the jobs that use it. The calling {@link Loop} owns it. */
final class Peer {
  private static final int WINDOW_OPERATIONS = 256;

  /** One client's call that withdraws its memory breaks the endpoint for its other calls too. */
  private static final Duration WORTH_REPEATING = Duration.ofSeconds(2);

  private static final class Flying {
    final Job.Step step;
    final Wire.Progress progress;
    @Nullable Job job;

    Flying(Job.Step step, Wire.Progress progress, Job job) {
      this.step = step;
      this.progress = progress;
      this.job = job;
    }
  }

  final Deque<Job> jobs = new ArrayDeque<>();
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
  Peer(Wire wire, UcpWorker worker, ByteString address, Runnable onFailure) {
    this.wire = wire;
    this.worker = worker;
    this.address = address;
    this.onFailure = onFailure;
  }

  boolean isAtRest() {
    return jobs.isEmpty() && flight.isEmpty() && failure.isEmpty();
  }

  boolean isOpen() {
    return endpoint != null;
  }

  /** Returns whether there may be more to do before the next event. */
  boolean advance() {
    boolean changed = reap();
    if (!failure.isEmpty()) {
      String message = "the peer's UCX was lost (%s)".formatted(failure);
      jobs.forEach(
          job -> job.fail(new StoreException(ErrorCode.UNAVAILABLE, message, WORTH_REPEATING)));
      close();
      changed = true;
    }
    for (Job job : List.copyOf(jobs)) {
      if (job.error() != null && job.underWay > 0 && isOpen()) {
        abandon(job);
        changed = true;
      }
      if (job.underWay == 0 && !job.hasMore()) {
        jobs.remove(job);
        job.ended.countDown();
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
      Job job = done.job;
      if (job != null) {
        job.underWay--;
      }
      if (status == Status.LANDED) {
        heardNanos = System.nanoTime();
      } else if (status == Status.FAILED && isOpen()) {
        failure = failure.isEmpty() ? "an operation failed" : failure;
      } else if (job != null && status == Status.FAILED) {
        job.waiting.add(done.step); // The endpoint was closed, perhaps to end another job.
      } else if (job != null) {
        job.fail(new StoreException(ErrorCode.UNAVAILABLE, "the peer has withdrawn that memory"));
      }
    }
    return flight.size() < before;
  }

  private void abandon(Job job) {
    List<Flying> its = flight.stream().filter(each -> job.equals(each.job)).toList();
    if (its.stream().allMatch(each -> each.progress.abandon())) {
      its.forEach(each -> each.job = null);
      job.underWay = 0;
    } else {
      close();
    }
  }

  /** Takes one operation from each job in turn, so that a small one waits for no large one. */
  private boolean start() {
    boolean started = false;
    for (int skipped = 0; skipped < jobs.size() && hasRoom(); ) {
      Job job = jobs.removeFirst();
      jobs.addLast(job);
      if (job.hasMore()) {
        start(job, job.waiting.removeFirst());
        started = true;
        skipped = 0;
      } else {
        skipped++;
      }
    }
    return started;
  }

  private void start(Job job, Job.Step step) {
    try {
      UcpEndpoint open = open();
      var key = step.remote().keyFor(open, epoch);
      flight.add(new Flying(step, wire.start(step.operation(), open, key), job));
      flightBytes += step.operation().local().sizeBytes();
      job.underWay++;
    } catch (UcxException refused) {
      job.fail(Library.cannot("reach the peer", refused));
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
