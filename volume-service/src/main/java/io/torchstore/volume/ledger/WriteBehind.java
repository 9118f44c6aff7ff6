package io.torchstore.volume.ledger;

import static io.torchstore.protocol.Sizes.format;
import static java.util.concurrent.TimeUnit.NANOSECONDS;

import io.torchstore.protocol.Limits;
import io.torchstore.protocol.StoreException;
import io.torchstore.transport.memory.Spans;
import io.torchstore.volume.arena.Arenas;
import io.torchstore.volume.disk.DataFolder;
import io.torchstore.volume.disk.PieceFile;
import io.torchstore.wire.ErrorCode;
import java.io.IOException;
import java.time.Duration;
import java.util.HashMap;
import java.util.LinkedHashMap;
import java.util.Map;
import java.util.Optional;
import java.util.Set;
import java.util.concurrent.atomic.AtomicLong;
import java.util.function.BooleanSupplier;
import java.util.function.LongConsumer;
import org.jspecify.annotations.Nullable;
import org.slf4j.Logger;
import org.slf4j.LoggerFactory;

/**
 * Owns the index of a volume's files, and the writes that are still owed. Guarded by the ledger. A
 * write does not hold its piece, so it never keeps a put from the pages of a freed one.
 */
final class WriteBehind implements Backing {
  private static final Logger LOG = LoggerFactory.getLogger(WriteBehind.class);

  /** Lets a new version's readers have the memory's bandwidth first. */
  private static final Duration DELAY = Duration.ofSeconds(1);

  private static final Duration RETRY = Duration.ofSeconds(2);

  private static final class Write {
    final Piece piece;
    volatile boolean wanted = true;
    boolean hurried;
    boolean running;

    /** It replaces a bad file, so a disk that spoils every file makes it fail and not repeat. */
    boolean readsBack;

    /** Whoever waits for it tells the controller. */
    boolean awaited;

    long retryNanos = System.nanoTime();

    /** How its last attempt ended. */
    @Nullable StoreException failure;

    Write(Piece piece) {
      this.piece = piece;
    }
  }

  final Repairs repairs;
  final Scrubber scrubber;

  private final String volume;
  private final Ledger ledger;
  private final Arenas arenas;
  private final DataFolder folder;
  private final DiskThreads threads;
  private final LongConsumer reportWritten;
  private final DiskCounts counts;
  private final Map<Long, PieceFile> files = new HashMap<>();
  private final Map<Long, Write> owed = new LinkedHashMap<>();
  private final AtomicLong blocksWritten = new AtomicLong();
  private long runningBytes;
  private int failing;

  WriteBehind(
      String volume,
      Ledger ledger,
      Arenas arenas,
      DataFolder folder,
      DiskThreads threads,
      LongConsumer reportWritten,
      LongConsumer reportLost) {
    this.volume = volume;
    this.ledger = ledger;
    this.arenas = arenas;
    this.folder = folder;
    this.threads = threads;
    this.reportWritten = reportWritten;
    counts = ledger.pieceTable.disk;
    repairs = new Repairs(volume, ledger, this, reportLost);
    scrubber = new Scrubber(ledger, threads, repairs);
  }

  /** For a file that an earlier process wrote. */
  void addFound(PieceFile file) {
    index(file);
    scrubber.addFound(file);
  }

  private void index(PieceFile file) {
    files.put(file.id(), file);
    counts.usedBytes += Limits.footprint(file.sizeBytes());
  }

  @Nullable PieceFile fileOf(long pieceId) {
    return files.get(pieceId);
  }

  @Override
  public Set<Long> filed() {
    return files.keySet();
  }

  @Override
  public boolean vouchesFor(long pieceId) {
    PieceFile file = files.get(pieceId);
    return file != null && !owed.containsKey(pieceId) && scrubber.vouchesFor(file);
  }

  @Override
  public void add(Piece piece) {
    if (!files.containsKey(piece.id()) && !owed.containsKey(piece.id())) {
      runAfter(DELAY, owe(piece));
    }
  }

  /** A file that it still has stays until the new one is whole. */
  void writeAgain(Piece piece) {
    if (!owed.containsKey(piece.id())) {
      Write write = owe(piece);
      write.readsBack = true;
      hurry(write);
    }
  }

  private Write owe(Piece piece) {
    var write = new Write(piece);
    owed.put(piece.id(), write);
    counts.unwrittenBytes += piece.footprint();
    return write;
  }

  @Override
  public void remove(long pieceId) {
    Write write = owed.get(pieceId);
    if (write != null) {
      end(write);
    }
    removeFile(pieceId);
  }

  private void removeFile(long pieceId) {
    PieceFile file = files.remove(pieceId);
    if (file != null) {
      scrubber.remove(file);
      counts.usedBytes -= Limits.footprint(file.sizeBytes());
      discard(file);
    }
  }

  private void discard(PieceFile file) {
    folder.discard(file);
    threads.behind.execute(folder::deleteUnwanted);
  }

  @Override
  public void hurry(String gpu, long missingBytes) {
    long missing = missingBytes;
    for (Write write : owed.values()) {
      if (missing <= 0) {
        return;
      }
      if (willFreeRoom(write, gpu)) {
        hurry(write);
        missing -= write.piece.footprint();
      }
    }
  }

  private static boolean willFreeRoom(Write write, String gpu) {
    return write.failure == null
        && write.piece.openEndedHolds == 0
        && write.piece.gpu().equals(gpu);
  }

  /** Whether a piece is on its way to the disk that can then leave the pool. */
  boolean isFreeingRoom(String gpu) {
    return scrubber.isFreeingRoom()
        || owed.values().stream().anyMatch(write -> willFreeRoom(write, gpu));
  }

  private void hurry(Write write) {
    if (!write.hurried) {
      write.hurried = true;
      threads.urgent.execute(() -> run(write));
    }
  }

  /** Returns false if the piece is still being written, and throws if it cannot be. */
  boolean awaitWritten(long pieceId, Duration wait) {
    Write write = owed.get(pieceId);
    if (write == null) {
      return true;
    }
    write.awaited = true;
    hurry(write);
    ledger.await(() -> !write.wanted || write.failure != null, wait);
    if (write.wanted && write.failure != null) {
      throw write.failure;
    }
    return !write.wanted;
  }

  /** Writes all that can be written, unless the disk takes no byte for that long. */
  void flush(Duration stall) {
    owed.values().forEach(this::hurry);
    for (long seen = -1; seen != blocksWritten.get() && owed.size() > failing; ) {
      seen = blocksWritten.get();
      ledger.await(() -> owed.size() == failing, stall);
    }
    if (!owed.isEmpty()) {
      LOG.warn("Stopping with {} that is not on disk.", format(counts.unwrittenBytes));
    }
  }

  @Override
  public Optional<StoreException> shortage(String gpu, long missingBytes) {
    long freeable = 0;
    StoreException failure = null;
    for (Piece piece : ledger.pieceTable.all()) {
      if (piece.gpu().equals(gpu) && piece.openEndedHolds == 0) {
        Write write = owed.get(piece.id());
        if (write == null || write.failure == null) {
          freeable += piece.footprint();
        } else {
          failure = write.failure;
        }
      }
    }
    if (freeable >= missingBytes) {
      return Optional.of(
          DiskTier.notYet("volume %s is moving pieces to its disk to make room", volume));
    }
    return Optional.ofNullable(failure)
        .map(cause ->
            new StoreException(
                ErrorCode.STORE_FULL,
                "it needs %s more memory, and %s"
                    .formatted(format(missingBytes), cause.getMessage()),
                StoreException.BRIEFLY));
  }

  @SuppressWarnings("FutureReturnValueIgnored") // A write records its own outcome.
  private void runAfter(Duration delay, Write write) {
    threads.behind.schedule(() -> run(write), delay.toNanos(), NANOSECONDS);
  }

  /** A write may be queued twice, and runs on the thread that gets to it first. */
  private void run(Write write) {
    Piece piece = write.piece;
    if (!begin(write)) {
      return;
    }
    try {
      BooleanSupplier isWanted =
          () -> {
            blocksWritten.incrementAndGet();
            return write.wanted;
          };
      Spans source = arenas.spans(piece.extents());
      PieceFile file =
          folder.write(piece.id(), piece.sizeBytes(), piece.gpu(), source, isWanted).orElse(null);
      if (file != null) {
        if (write.readsBack) {
          readBack(file, isWanted);
        }
        finish(write, file);
      }
    } catch (IOException | RuntimeException failure) {
      fail(
          write,
          DataFolder.meansFull(failure) ? ErrorCode.STORE_FULL : ErrorCode.PUT_ABORTED,
          DataFolder.describe(failure));
    }
  }

  private void readBack(PieceFile file, BooleanSupplier isWanted) throws IOException {
    try {
      file.verify(isWanted);
    } catch (IOException failure) {
      discard(file);
      throw failure;
    }
  }

  private boolean begin(Write write) {
    synchronized (ledger) {
      if (!write.wanted || write.running || System.nanoTime() - write.retryNanos < 0) {
        return false;
      }
      long freeBytes = counts.limitBytes - counts.usedBytes - runningBytes;
      if (write.piece.footprint() > freeBytes) {
        fail(
            write,
            ErrorCode.STORE_FULL,
            "it has %s free of the %s that --disk allows"
                .formatted(format(Math.max(0, freeBytes)), format(counts.limitBytes)));
        return false;
      }
      write.running = true;
      runningBytes += write.piece.footprint();
      return true;
    }
  }

  private void finish(Write write, PieceFile file) {
    synchronized (ledger) {
      if (!write.wanted) {
        discard(file);
        return;
      }
      end(write);
      removeFile(file.id());
      index(file);
      scrubber.addWritten(file);
      counts.writtenBytes += file.sizeBytes();
      ledger.pieceTable.markUsed(write.piece);
      if (!write.awaited) {
        reportWritten.accept(file.id());
      }
    }
  }

  private void fail(Write write, ErrorCode code, String cause) {
    synchronized (ledger) {
      if (!write.wanted) {
        return;
      }
      String words =
          "volume %s cannot write %s to %s: %s"
              .formatted(volume, format(write.piece.sizeBytes()), folder.path(), cause);
      if (write.failure == null) {
        counts.failedWrites++;
        if (failing++ == 0) {
          LOG.warn("Pieces stay in memory alone, since {}", words);
        }
      }
      stop(write);
      write.failure = new StoreException(code, words);
      write.retryNanos = System.nanoTime() + RETRY.toNanos();
      runAfter(RETRY, write);
    }
  }

  private void end(Write write) {
    stop(write);
    write.wanted = false;
    owed.remove(write.piece.id());
    counts.unwrittenBytes -= write.piece.footprint();
    failing -= write.failure == null ? 0 : 1;
  }

  private void stop(Write write) {
    runningBytes -= write.running ? write.piece.footprint() : 0;
    write.running = false;
    ledger.notifyAll();
  }
}
