package io.torchstore.client;

import com.google.common.cache.CacheBuilder;
import io.torchstore.protocol.Limits;
import io.torchstore.protocol.StoreException;
import io.torchstore.transport.remote.Tally;
import io.torchstore.wire.ClientReport;
import io.torchstore.wire.CopiesMade;
import io.torchstore.wire.Direction;
import io.torchstore.wire.ErrorCode;
import io.torchstore.wire.HandleLookups;
import io.torchstore.wire.Located;
import java.time.Duration;
import java.util.ArrayDeque;
import java.util.Deque;
import java.util.LinkedHashSet;
import java.util.Map;
import java.util.Queue;
import java.util.Set;
import java.util.concurrent.ConcurrentLinkedQueue;
import java.util.concurrent.ThreadLocalRandom;
import java.util.concurrent.atomic.AtomicBoolean;
import java.util.concurrent.locks.LockSupport;
import java.util.function.BiConsumer;
import java.util.function.Consumer;

/**
 * Owns what a client has yet to tell the services for their metrics. A call only queues an event.
 * They are sent a moment later, and when the client is closed or the JVM exits.
 */
final class Reports implements AutoCloseable {
  private static final Duration DELAY = Duration.ofMillis(500);
  private static final Duration PATIENCE = Duration.ofSeconds(2);
  private static final Duration RETRY = Duration.ofMinutes(1);
  private static final int LOADS_REMEMBERED = 4096;

  private record Owed(ClientReport.Builder report, long madeNanos) {}

  private record Event(Account account, Consumer<ClientReport.Builder> addTo) {}

  private final Queue<Event> events = new ConcurrentLinkedQueue<>();
  private final AtomicBoolean due = new AtomicBoolean();
  private final Set<Account> owing = new LinkedHashSet<>();
  private final Map<Long, String> loadedFrom =
      CacheBuilder.newBuilder().maximumSize(LOADS_REMEMBERED).<Long, String>build().asMap();
  private final Thread atExit = new Thread(this::flush, "torchstore-report");

  /** For all that does not concern a local volume. */
  final Account controller;

  /** {@code toController} makes one attempt, within a timeout. */
  Reports(BiConsumer<ClientReport, Duration> toController) {
    controller = new Account(toController);
    unlessExiting(() -> Runtime.getRuntime().addShutdownHook(atExit));
  }

  Account accountWith(BiConsumer<ClientReport, Duration> service) {
    return new Account(service);
  }

  void loaded(Located located) {
    long version = located.getVersion().getNumber();
    long endNanos = System.nanoTime();
    if (!located.getStoreId().equals(loadedFrom.put(version, located.getStoreId()))) {
      controller.note(report ->
          report
              .addLoadsBuilder()
              .setVersion(version)
              .setMicrosAgo((System.nanoTime() - endNanos) / 1000));
    }
  }

  private void flushSoon() {
    LockSupport.parkNanos(DELAY.toNanos());
    due.set(false);
    flush();
  }

  /** What gets no answer goes with the next events, so that an idle client does nothing. */
  private synchronized void flush() {
    for (Event event = events.poll(); event != null; event = events.poll()) {
      event.account.unsent.add(event.addTo);
      owing.add(event.account);
    }
    long endNanos = System.nanoTime() + PATIENCE.toNanos();
    owing.removeIf(account -> account.settle(endNanos));
  }

  @Override
  public void close() {
    boolean interrupted = Thread.interrupted();
    flush();
    if (interrupted) {
      Thread.currentThread().interrupt();
    }
    unlessExiting(() -> Runtime.getRuntime().removeShutdownHook(atExit));
  }

  private static void unlessExiting(Runnable changeHooks) {
    try {
      changeHooks.run();
    } catch (IllegalStateException _) {
      // The program uses the client in a shutdown hook of its own.
    }
  }

  /** What one service is to hear. */
  final class Account implements Tally {
    private final BiConsumer<ClientReport, Duration> service;
    private final Queue<Consumer<ClientReport.Builder>> unsent = new ArrayDeque<>();
    private final Deque<Owed> unanswered = new ArrayDeque<>();

    private Account(BiConsumer<ClientReport, Duration> service) {
      this.service = service;
    }

    void copies(Transport transport, Direction direction, CopiesMade.Builder made) {
      note(report ->
          report.addCopies(made.setTransport(transport.toString()).setDirection(direction)));
    }

    @Override
    public void lookedUp(String transport, boolean found) {
      var lookup = HandleLookups.newBuilder().setHits(found ? 1 : 0).setMisses(found ? 0 : 1);
      note(report -> report.addLookups(lookup.setTransport(transport)));
    }

    @Override
    public void readUnseen(String transport, long sizeBytes) {
      copies(
          Transport.named(transport),
          Direction.DIRECTION_OUT,
          CopiesMade.newBuilder().setUnseenBytes(sizeBytes));
    }

    private void note(Consumer<ClientReport.Builder> addTo) {
      events.add(new Event(this, addTo));
      if (due.compareAndSet(false, true)) {
        Thread.ofVirtual().name("torchstore-report").start(Reports.this::flushSoon);
      }
    }

    /** Returns whether nothing is left to send. */
    private boolean settle(long endNanos) {
      while (!unsent.isEmpty()) {
        var report = ClientReport.newBuilder().setId(ThreadLocalRandom.current().nextLong());
        // An event here may be two on the wire: a time and a fallback.
        for (int i = 0; i < Limits.REPORT_EVENTS / 2 && !unsent.isEmpty(); i++) {
          unsent.remove().accept(report);
        }
        unanswered.add(new Owed(report, System.nanoTime()));
      }
      unanswered.removeIf(each -> System.nanoTime() - each.madeNanos > RETRY.toNanos());
      while (!unanswered.isEmpty() && isAnswered(unanswered.getFirst().report, endNanos)) {
        unanswered.removeFirst();
      }
      // The age of a load would be wrong by the time it is sent again.
      unanswered.forEach(each -> each.report.clearLoads());
      return unanswered.isEmpty();
    }

    private boolean isAnswered(ClientReport.Builder report, long endNanos) {
      try {
        service.accept(
            report.build(),
            Duration.ofNanos(Math.max(endNanos - System.nanoTime(), DELAY.toNanos())));
        return true;
      } catch (StoreException failure) {
        return failure.code() != ErrorCode.UNAVAILABLE;
      }
    }
  }
}
