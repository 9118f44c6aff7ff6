package io.torchstore.client;

import static io.torchstore.wire.Direction.DIRECTION_DIRECT;
import static io.torchstore.wire.Direction.DIRECTION_IN;
import static io.torchstore.wire.Direction.DIRECTION_OUT;

import io.torchstore.protocol.StoreException;
import io.torchstore.protocol.plan.Copy;
import io.torchstore.protocol.plan.StridedCopies;
import io.torchstore.transport.Route;
import io.torchstore.wire.CopiesMade;
import io.torchstore.wire.ErrorCode;
import io.torchstore.wire.Grant;
import java.time.Duration;
import java.util.ArrayDeque;
import java.util.ArrayList;
import java.util.Deque;
import java.util.LinkedHashMap;
import java.util.List;
import java.util.Map;
import java.util.Optional;
import java.util.Queue;
import java.util.concurrent.ConcurrentLinkedQueue;
import java.util.concurrent.atomic.AtomicBoolean;
import java.util.concurrent.atomic.AtomicLong;
import java.util.concurrent.atomic.AtomicReference;
import java.util.concurrent.atomic.LongAccumulator;
import org.jspecify.annotations.Nullable;

/** Moves the copies of one leased piece, by the best route that works. Owns those still to make. */
final class Transfer {
  private static final int COPY_THREADS = Math.min(Runtime.getRuntime().availableProcessors(), 8);
  private static final int CALLS_IN_FLIGHT = 4;

  /** The steps that wait for the same thing: one holder, or this host's cores. */
  private record Line(int width, Queue<Runnable> steps, AtomicReference<StoreException> silence) {}

  private final Connection connection;
  private final HolderConnection.Lease lease;
  private final Grant grant;
  private final boolean reading;
  private final Call call;
  private final Deque<Route> routes;
  private final Queue<Copy> left;
  private final AtomicReference<StoreException> failure = new AtomicReference<>();

  // Of the route that is being tried.
  private final AtomicLong movedBytes = new AtomicLong();
  private final LongAccumulator startNanos = new LongAccumulator(Math::min, Long.MAX_VALUE);
  private final LongAccumulator endNanos = new LongAccumulator(Math::max, Long.MIN_VALUE);
  private final AtomicBoolean hasErred = new AtomicBoolean();

  /** Why the best route was not taken. */
  private @Nullable String fallback;

  Transfer(
      Connection connection,
      HolderConnection.Lease lease,
      Grant grant,
      List<Copy> copies,
      boolean reading,
      Call call) {
    this.connection = connection;
    this.lease = lease;
    this.grant = grant;
    this.reading = reading;
    this.call = call;
    routes = new ArrayDeque<>(connection.routes.to(lease.link(), grant, call));
    routes.removeIf(
        route -> lease.failedRoutes.contains(Map.entry(grant.getPiece(), route.name())));
    if (routes.size() > 1 && !routes.getFirst().sideEffect().isEmpty()) {
      fallback = routes.removeFirst().sideEffect();
    }
    left = new ConcurrentLinkedQueue<>(copies);
  }

  void readFirst(Unread unread) {
    List<Route> plain = List.copyOf(routes);
    routes.clear();
    plain.forEach(route -> routes.add(unread.before(route)));
  }

  static boolean blamesHolder(StoreException failure) {
    return failure.code() == ErrorCode.UNAVAILABLE || failure.code() == ErrorCode.VERSION_EVICTED;
  }

  /** Runs them together. A failure that another holder could mend is kept, and any other thrown. */
  static void runAll(List<Transfer> transfers, Workers workers, Call call) {
    for (List<Transfer> pending = transfers; !pending.isEmpty(); ) {
      var lines = new LinkedHashMap<Optional<HolderConnection>, Line>();
      pending.forEach(transfer -> transfer.queue(lines));
      var stopped = new AtomicBoolean();
      var threads = new ArrayList<Runnable>();
      for (int turn = 0; turn < Math.max(COPY_THREADS, CALLS_IN_FLIGHT); turn++) {
        for (Line line : lines.values()) {
          if (turn < Math.min(line.width, line.steps.size())) {
            threads.add(() -> drain(line.steps, stopped));
          }
        }
      }
      try {
        workers.runAll(threads, call);
      } finally {
        pending.forEach(Transfer::reportRoute);
      }
      pending = pending.stream().filter(Transfer::takesNextRoute).toList();
    }
  }

  private static void drain(Queue<Runnable> steps, AtomicBoolean stopped) {
    try {
      for (Runnable step = steps.poll(); step != null && !stopped.get(); step = steps.poll()) {
        step.run();
      }
    } catch (RuntimeException fatal) {
      stopped.set(true);
      throw fatal;
    }
  }

  private Transport transport() {
    return Transport.named(routes.getFirst().name());
  }

  private void queue(Map<Optional<HolderConnection>, Line> lines) {
    List<Route.Step> steps;
    long began = System.nanoTime();
    try {
      steps = routes.getFirst().prepare(lease.of(grant), List.copyOf(left), reading);
    } catch (StoreException refusal) {
      if (refusal.code() == ErrorCode.UNAVAILABLE) {
        call.noteSilence(Duration.ofNanos(System.nanoTime() - began));
      }
      note(refusal);
      return;
    }
    left.clear();
    Transport transport = transport();
    Line line =
        lines.computeIfAbsent(
            transport.maps() ? Optional.empty() : Optional.of(lease.link()),
            holder ->
                new Line(
                    holder.isEmpty() ? COPY_THREADS : CALLS_IN_FLIGHT,
                    new ConcurrentLinkedQueue<>(),
                    new AtomicReference<>()));
    steps.forEach(step -> line.steps.add(() -> run(step, transport, line)));
  }

  private void run(Route.Step step, Transport transport, Line line) {
    call.check();
    // A holder's silence is waited out once, and not for each of its pieces.
    failure.compareAndSet(null, line.silence.get());
    if (failure.get() != null) {
      left.addAll(step.copies());
      return;
    }
    boolean touches = reading;
    long began = System.nanoTime();
    try {
      startNanos.accumulate(began);
      step.move().accept(call.atMost(lease.patience));
      endNanos.accumulate(System.nanoTime());
      long sizeBytes = StridedCopies.sizeBytes(step.copies());
      connection.meter.moved(transport, reading, sizeBytes);
      movedBytes.addAndGet(sizeBytes);
    } catch (StoreException refusal) {
      touches &= refusal.code() != ErrorCode.TRANSPORT_UNAVAILABLE;
      left.addAll(step.copies());
      note(refusal);
      if (refusal.code() == ErrorCode.UNAVAILABLE) {
        line.silence.set(refusal);
        call.noteSilence(Duration.ofNanos(System.nanoTime() - began));
      }
    } catch (IllegalStateException closed) {
      if (step.copies().stream().allMatch(copy -> copy.block().bytes().scope().isAlive())) {
        throw closed;
      }
      throw StoreException.invalid("a tensor's arena was closed during the copy");
    } finally {
      if (touches) {
        call.touched = true;
      }
    }
  }

  private void reportRoute() {
    long sizeBytes = movedBytes.getAndSet(0);
    long nanos = endNanos.getThenReset() - startNanos.getThenReset();
    var made =
        CopiesMade.newBuilder()
            .setUnseenBytes(transport().maps() || lease.link().isOffer() ? sizeBytes : 0);
    if (sizeBytes > 0 && failure.get() == null && !hasErred.get()) {
      made.addMicros(nanos / 1000).setFallbacks(fallback == null ? 0 : 1);
    }
    report(made);
  }

  private void report(CopiesMade.Builder made) {
    HolderConnection link = lease.link();
    link.account()
        .copies(
            transport(),
            link.isOffer() ? DIRECTION_DIRECT : reading ? DIRECTION_OUT : DIRECTION_IN,
            made);
  }

  private void note(StoreException refusal) {
    boolean fallsBack = refusal.code() == ErrorCode.TRANSPORT_UNAVAILABLE && routes.size() > 1;
    if (!fallsBack && hasErred.compareAndSet(false, true)) {
      report(CopiesMade.newBuilder().setErrors(1));
    }
    if (refusal.code() == ErrorCode.UNAVAILABLE && call.isAboutOver()) {
      throw call.expired();
    }
    if (refusal.code() == ErrorCode.TRANSPORT_UNAVAILABLE && routes.size() == 1) {
      throw connection.forced == null
          ? refusal
          : new StoreException(
              refusal.code(), "%s is forced, but %s".formatted(transport(), refusal.getMessage()));
    }
    if (refusal.code() != ErrorCode.TRANSPORT_UNAVAILABLE && !blamesHolder(refusal)) {
      throw refusal;
    }
    failure.compareAndSet(null, refusal);
  }

  private boolean takesNextRoute() {
    StoreException refusal = failure.get();
    if (refusal == null && fallback != null) {
      connection.meter.fellBack(transport(), fallback);
    }
    if (refusal == null || blamesHolder(refusal)) {
      return false;
    }
    fallback = refusal.getMessage();
    failure.set(null);
    lease.failedRoutes.add(Map.entry(grant.getPiece(), routes.removeFirst().name()));
    return true;
  }

  Optional<StoreException> failure() {
    return Optional.ofNullable(failure.get());
  }

  void throwIfFailed() {
    StoreException refusal = failure.get();
    if (refusal != null) {
      throw refusal;
    }
  }

  /** The copies that a failure has left unmade. */
  List<Copy> left() {
    return List.copyOf(left);
  }
}
