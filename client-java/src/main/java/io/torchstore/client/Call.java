package io.torchstore.client;

import static com.google.common.collect.Comparators.max;
import static com.google.common.collect.Comparators.min;

import io.torchstore.protocol.StoreException;
import io.torchstore.wire.ErrorCode;
import java.time.Duration;
import java.util.concurrent.locks.LockSupport;
import java.util.function.BooleanSupplier;
import java.util.function.Function;

/** One call of the API, on all the threads that work for it: its deadline and its retries. */
final class Call {
  /** How long a holder may be silent when there is no other. */
  static final Duration PATIENCE = Duration.ofSeconds(20);

  /** How long a holder may be silent when there is another. */
  static final Duration BRIEF_PATIENCE = Duration.ofSeconds(5);

  /** How long a peer that refuses connections is tried. */
  static final Duration RECONNECT = Duration.ofSeconds(3);

  static final Duration LONGEST = Duration.ofDays(365);

  private static final Duration LEAST_ATTEMPT = Duration.ofMillis(250);
  private static final Duration LEAST_PATIENCE = Duration.ofSeconds(2);
  private static final Duration PAUSE = Duration.ofMillis(50);
  private static final Duration LONGEST_HOLD = Duration.ofSeconds(1);

  private final Thread caller = Thread.currentThread();
  private final long startNanos = System.nanoTime();
  private final Duration timeout;
  private final BooleanSupplier closed;
  private volatile boolean interrupted;

  /** How long peers that were given up have been silent, since the last answer from any. */
  private volatile Duration silence = Duration.ZERO;

  /** Whether bytes may have reached the destination. */
  volatile boolean touched;

  Call(Duration timeout, BooleanSupplier closed) {
    this.timeout = min(timeout, LONGEST);
    this.closed = closed;
  }

  private Duration elapsed() {
    return Duration.ofNanos(System.nanoTime() - startNanos);
  }

  private Duration remaining() {
    return max(timeout.minus(elapsed()), Duration.ZERO);
  }

  /** A peer's timer may end an attempt a little early. */
  boolean isAboutOver() {
    return remaining().compareTo(PAUSE) < 0;
  }

  /** The time for one attempt. */
  Duration atMost(Duration patience) {
    return min(patience, max(remaining(), LEAST_ATTEMPT));
  }

  /**
   * A store's services may freeze together, so the next one gets only the patience that is left.
   */
  void noteSilence(Duration duration) {
    silence = max(silence, min(duration, PATIENCE));
  }

  /** As {@link #atMost}, for a peer that has yet to show life after another's silence. */
  Duration atMostLeftOf(Duration patience) {
    Duration left = max(PATIENCE.minus(silence), LEAST_PATIENCE);
    return atMost(silence.isZero() ? patience : min(patience, left));
  }

  /** How long a service may hold a request that it cannot grant yet, before saying why. */
  int waitMillis() {
    return (int) min(LONGEST_HOLD, remaining().dividedBy(2)).toMillis();
  }

  /** For a caller that must go on waiting, and so cannot keep its interrupt flag set. */
  void noteInterrupt() {
    interrupted = true;
  }

  boolean isCancelled() {
    return interrupted || caller.isInterrupted() || closed.getAsBoolean();
  }

  /** Throws if the call should end. */
  void check() {
    if (isCancelled() || remaining().isZero()) {
      throw expired();
    }
  }

  StoreException expired() {
    return new StoreException(
        ErrorCode.DEADLINE_EXCEEDED, "it did not finish within " + seconds(timeout));
  }

  static String seconds(Duration duration) {
    return duration.toMillis() / 1000.0 + " s";
  }

  /**
   * Makes a request, again for as long as a refusal asks, and for {@code reconnect} while the peer
   * cannot be reached. Each attempt is given its timeout.
   *
   * @param patience how long the peer may be silent
   */
  <R> R persist(String peer, Duration patience, Duration reconnect, Function<Duration, R> attempt) {
    StoreException refusal = null;
    Duration firstRefused = LONGEST;
    Duration firstLost = LONGEST;
    Duration heard = elapsed();
    while (!isCancelled()) {
      Duration began = elapsed();
      Duration limit = atMostLeftOf(patience);
      try {
        R reply = attempt.apply(limit);
        silence = Duration.ZERO;
        return reply;
      } catch (StoreException failure) {
        Duration now = elapsed();
        Duration took = now.minus(began);
        if (failure.code() != ErrorCode.UNAVAILABLE || !failure.patience().isZero()) {
          if (refusal == null || !refusal.patience().equals(failure.patience())) {
            firstRefused = began;
          }
          refusal = failure;
          firstLost = LONGEST;
          heard = now;
          silence = Duration.ZERO;
          if (now.minus(firstRefused).compareTo(failure.patience()) >= 0 || isAboutOver()) {
            throw failure;
          }
        } else if (took.plus(PAUSE).compareTo(limit) >= 0) {
          if (isAboutOver()) {
            throw refusal == null ? expired() : refusal;
          }
          noteSilence(silence.plus(limit));
          throw unavailable("%s has been silent for %s".formatted(peer, seconds(limit)));
        } else {
          firstLost = took.compareTo(reconnect) > 0 ? now : min(firstLost, now);
          if (now.minus(firstLost).compareTo(reconnect) >= 0 || isAboutOver()) {
            noteSilence(now.minus(heard));
            throw unavailable("%s does not answer (%s)".formatted(peer, failure.getMessage()));
          }
        }
        LockSupport.parkNanos(PAUSE.minus(took).toNanos());
      }
    }
    throw expired();
  }

  private static StoreException unavailable(String message) {
    return new StoreException(ErrorCode.UNAVAILABLE, message);
  }
}
