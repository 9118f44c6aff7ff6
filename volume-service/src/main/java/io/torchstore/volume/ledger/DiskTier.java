package io.torchstore.volume.ledger;

import static io.torchstore.protocol.Sizes.format;

import com.google.errorprone.annotations.FormatMethod;
import io.torchstore.protocol.Limits;
import io.torchstore.protocol.StoreException;
import io.torchstore.volume.arena.Arenas;
import io.torchstore.volume.disk.DataFolder;
import io.torchstore.wire.ErrorCode;
import java.time.Duration;
import java.util.List;
import java.util.function.BooleanSupplier;
import java.util.function.LongBinaryOperator;
import java.util.function.LongConsumer;
import java.util.function.Supplier;
import org.slf4j.Logger;
import org.slf4j.LoggerFactory;

/** Puts a folder behind a ledger, whose memory is from then on a cache of it. Owns the folder. */
public final class DiskTier implements AutoCloseable {
  private static final Logger LOG = LoggerFactory.getLogger(DiskTier.class);

  /** How long a call waits for the disk before it asks to be made again. */
  private static final Duration SLICE = Duration.ofSeconds(1);

  /** A volume that is stopping gives up on a disk that has taken no byte for this long. */
  private static final Duration STALL = Duration.ofSeconds(20);

  private final String volume;
  private final Ledger ledger;
  private final Arenas arenas;
  private final DataFolder folder;
  private final DiskThreads threads = new DiskThreads();
  private final WriteBehind writeBehind;
  private final Loads loads;
  private final FileReads fileReads;
  private final long foundOfHostBytes;

  /**
   * @param limit gives the most that pieces may take, from what they do take and the room besides
   * @param reportWritten is given each piece that is written behind, and must not block
   * @param reportLost is given each piece whose file turns out damaged, and may block briefly
   */
  public DiskTier(
      String volume,
      Ledger ledger,
      Arenas arenas,
      DataFolder folder,
      LongBinaryOperator limit,
      LongConsumer reportWritten,
      LongConsumer reportLost) {
    this.volume = volume;
    this.ledger = ledger;
    this.arenas = arenas;
    this.folder = folder;
    writeBehind =
        new WriteBehind(volume, ledger, arenas, folder, threads, reportWritten, reportLost);
    loads = new Loads(volume, ledger, arenas, writeBehind, threads.loads);
    fileReads = new FileReads(volume, ledger, writeBehind, threads.loads);
    DataFolder.Found found = folder.scan();
    foundOfHostBytes =
        found.pieces().stream()
            .filter(file -> file.gpu().equals(Arenas.HOST))
            .mapToLong(file -> Limits.footprint(file.sizeBytes()))
            .sum();
    synchronized (ledger) {
      DiskCounts counts = ledger.pieceTable.disk;
      found.pieces().forEach(writeBehind::addFound);
      counts.damagedFiles = found.damaged();
      long askedBytes = limit.applyAsLong(counts.usedBytes, folder.freeBytes());
      counts.limitBytes = Math.max(askedBytes, counts.usedBytes);
      if (counts.limitBytes > askedBytes) {
        LOG.warn(
            "Volume {} already holds more than a cap of {}, so its cap is what it holds.",
            volume,
            format(askedBytes));
      }
      ledger.pieceTable.backing = writeBehind;
      writeBehind.scrubber.start();
      LOG.info(
          "Volume {} has {} pieces in {}, which take {} of {}.",
          volume,
          found.pieces().size(),
          folder.path(),
          format(counts.usedBytes),
          format(counts.limitBytes));
    }
  }

  @FormatMethod
  static StoreException notYet(String words, Object... arguments) {
    return new StoreException(
        ErrorCode.UNAVAILABLE, words.formatted(arguments), StoreException.UNTIL_DEADLINE);
  }

  /** The refusal of a volume that has none. */
  public static StoreException lacking(String volume) {
    return StoreException.invalid(
        "it is to be durable, and volume %s has no disk. Start that with --data-dir."
            .formatted(volume));
  }

  public DataFolder folder() {
    return folder;
  }

  /**
   * What is left for the host's pieces when the GPUs are full. It is never less than they took at
   * the start, and never 0, which means no disk.
   */
  public long hostBytes() {
    synchronized (ledger) {
      long onGpus =
          arenas.poolNames().stream()
              .filter(pool -> !pool.equals(Arenas.HOST))
              .mapToLong(gpu -> arenas.pool(gpu).capacityBytes())
              .sum();
      long leftBytes = Math.max(ledger.pieceTable.disk.limitBytes - onGpus, foundOfHostBytes);
      return Math.max(1, leftBytes / Limits.PAGE_BYTES) * Limits.PAGE_BYTES;
    }
  }

  /** Runs {@code lease} once the pieces are in memory, and before any can leave it again. */
  public <T> T withPieces(LeaseId id, List<Long> pieceIds, Supplier<T> lease) {
    synchronized (ledger) {
      if (!loads.bringIn(id, pieceIds, SLICE)) {
        throw loads.noRoom(id, pieceIds);
      }
      return lease.get();
    }
  }

  /** Leases the pieces in memory if that has room for them, and otherwise on disk. */
  public List<Piece> leaseAnywhere(LeaseId id, List<Long> pieceIds, boolean openEnded) {
    synchronized (ledger) {
      return fileReads.begunBy(id).isEmpty() && loads.bringIn(id, pieceIds, SLICE)
          ? ledger.lease(id, pieceIds, openEnded)
          : fileReads.lease(id, pieceIds, openEnded, SLICE.dividedBy(2));
    }
  }

  /**
   * Waits a while for a sealed piece to be flushed, or freed. Returns false if it is neither yet,
   * and throws if it cannot be written.
   */
  public boolean awaitWritten(long pieceId) {
    synchronized (ledger) {
      return writeBehind.awaitWritten(pieceId, SLICE);
    }
  }

  /** Like {@link #awaitWritten} for a put, which is to call again, or loses its piece. */
  public void makeDurable(LeaseId id, long pieceId) {
    try {
      if (awaitWritten(pieceId)) {
        return;
      }
    } catch (StoreException failure) {
      ledger.condemn(pieceId);
      throw failure;
    }
    ledger.awaitSealAgain(id);
    throw notYet("volume %s is still writing it to its disk", volume);
  }

  /** Waits a while for the disk to free host memory. Returns whether it has, or still will. */
  public boolean awaitRoom(long sizeBytes) {
    synchronized (ledger) {
      PieceTable pieceTable = ledger.pieceTable;
      if (pieceTable.missingBytes(Arenas.HOST, sizeBytes) <= 0 && !ledger.hasWaitingWriter()) {
        return false;
      }
      BooleanSupplier hasRoom =
          () ->
              !ledger.hasWaitingWriter()
                  && pieceTable.spill(Arenas.HOST, pieceTable.missingBytes(Arenas.HOST, sizeBytes))
                      <= 0;
      ledger.await(hasRoom, SLICE);
      return hasRoom.getAsBoolean() || writeBehind.isFreeingRoom(Arenas.HOST);
    }
  }

  /** Writes what is still only in memory, so that a planned restart loses nothing. */
  @Override
  public void close() {
    try (folder;
        threads) {
      synchronized (ledger) {
        writeBehind.flush(STALL);
      }
    }
  }
}
