package io.torchstore.volume.ledger;

import static java.util.concurrent.TimeUnit.NANOSECONDS;

import com.google.common.base.Stopwatch;
import io.torchstore.volume.disk.PieceFile;
import java.io.IOException;
import java.nio.channels.ClosedByInterruptException;
import java.nio.file.attribute.FileTime;
import java.time.Duration;
import java.util.Map;
import java.util.concurrent.ConcurrentHashMap;
import java.util.concurrent.locks.LockSupport;
import org.jspecify.annotations.Nullable;

/**
 * Owns what is known of each file's health. Guarded by the ledger. A file is read back soon after
 * its write, again whenever its file system says that it has changed, and once a day.
 */
final class Scrubber {
  static final Duration PERIOD = Duration.ofDays(1);

  /** A file that is freed within it, as most are when a key is put often, is never read back. */
  private static final Duration DELAY = Duration.ofSeconds(2);

  private static final Duration AFTER_A_FAULT = Duration.ofMinutes(1);
  private static final Duration BETWEEN_SWEEPS = Duration.ofSeconds(2);

  /** A sweep rests this many times as long as it has worked. */
  private static final int REST = 9;

  private static final Duration SPELL = Duration.ofMillis(10);

  private static final class Health {
    final PieceFile file;
    volatile boolean wanted = true;

    /** The file's change time when it last passed. */
    volatile @Nullable FileTime passedAs;

    volatile long dueNanos;
    boolean checking;

    Health(PieceFile file, long dueNanos) {
      this.file = file;
      this.dueNanos = dueNanos;
    }

    boolean isAsItPassed() {
      FileTime passed = passedAs;
      try {
        return passed != null && passed.equals(file.changeTime());
      } catch (IOException theCheckWillTell) {
        return false;
      }
    }
  }

  private final Ledger ledger;
  private final DiskThreads threads;
  private final Repairs repairs;
  private final Map<PieceFile, Health> files = new ConcurrentHashMap<>();
  private int queued;

  Scrubber(Ledger ledger, DiskThreads threads, Repairs repairs) {
    this.ledger = ledger;
    this.threads = threads;
    this.repairs = repairs;
  }

  @SuppressWarnings("FutureReturnValueIgnored") // It runs until the threads are closed.
  void start() {
    long pauseNanos = BETWEEN_SWEEPS.toNanos();
    threads.scrub.scheduleWithFixedDelay(this::sweep, pauseNanos, pauseNanos, NANOSECONDS);
  }

  /** For a file that an earlier process wrote. */
  void addFound(PieceFile file) {
    files.put(file, new Health(file, ledger.clock.read()));
  }

  @SuppressWarnings("FutureReturnValueIgnored") // A check records its own outcome.
  void addWritten(PieceFile file) {
    files.put(file, new Health(file, ledger.clock.read() + PERIOD.toNanos()));
    Runnable check =
        () -> {
          synchronized (ledger) {
            vouchesFor(file);
          }
        };
    threads.checks.schedule(check, DELAY.toNanos(), NANOSECONDS);
  }

  void remove(PieceFile file) {
    Health health = files.remove(file);
    if (health != null) {
      health.wanted = false;
    }
  }

  /** Whether the file has passed, and not changed since. If not, it is checked now. */
  boolean vouchesFor(PieceFile file) {
    Health health = files.get(file);
    if (health == null || health.checking) {
      return false;
    }
    if (health.isAsItPassed()) {
      return true;
    }
    health.checking = true;
    queued++;
    threads.checks.execute(() -> {
      check(health);
      synchronized (ledger) {
        queued--;
      }
    });
    return false;
  }

  /** Whether a check is under way that may let a piece leave memory. */
  boolean isFreeingRoom() {
    return queued > 0;
  }

  void notePassed(PieceFile file, FileTime changeTime) {
    Health health = files.get(file);
    if (health != null) {
      health.passedAs = changeTime;
      health.dueNanos = ledger.clock.read() + PERIOD.toNanos();
    }
  }

  private void sweep() {
    var spell = Stopwatch.createStarted();
    for (Health health : files.values()) {
      if (Thread.currentThread().isInterrupted()) {
        return;
      }
      boolean isDue =
          ledger.clock.read() - health.dueNanos >= 0
              || (health.passedAs != null && !health.isAsItPassed());
      if (isDue && begin(health)) {
        check(health);
      }
      if (spell.elapsed().compareTo(SPELL) > 0) {
        LockSupport.parkNanos(spell.elapsed().toNanos() * REST);
        spell.reset().start();
      }
    }
  }

  private boolean begin(Health health) {
    synchronized (ledger) {
      boolean isFirst = !health.checking;
      health.checking = true;
      return isFirst;
    }
  }

  private void check(Health health) {
    FileTime passedAs = null;
    try {
      passedAs = health.file.verify(() -> health.wanted);
    } catch (ClosedByInterruptException stopping) {
      return;
    } catch (IOException | RuntimeException failure) {
      var _ = repairs.mend(health.file, failure);
    }
    synchronized (ledger) {
      health.checking = false;
      if (passedAs == null) {
        health.passedAs = null;
        health.dueNanos = ledger.clock.read() + AFTER_A_FAULT.toNanos();
      } else if (health.wanted) {
        notePassed(health.file, passedAs);
        ledger.pieceTable.disk.scrubbedBytes += health.file.sizeBytes();
      }
      ledger.notifyAll();
    }
  }
}
