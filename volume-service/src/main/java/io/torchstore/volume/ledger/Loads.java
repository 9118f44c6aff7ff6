package io.torchstore.volume.ledger;

import static io.torchstore.protocol.Sizes.format;
import static io.torchstore.volume.arena.Arenas.HOST;

import com.google.common.cache.Cache;
import com.google.common.cache.CacheBuilder;
import io.torchstore.protocol.Limits;
import io.torchstore.protocol.StoreException;
import io.torchstore.volume.arena.Arenas;
import io.torchstore.volume.disk.PieceFile;
import io.torchstore.volume.ledger.Session.Lease;
import io.torchstore.volume.ledger.Session.Purpose;
import io.torchstore.wire.ErrorCode;
import java.io.IOException;
import java.nio.file.attribute.FileTime;
import java.time.Duration;
import java.util.HashSet;
import java.util.List;
import java.util.Map;
import java.util.Objects;
import java.util.Set;
import java.util.concurrent.Executor;

/**
 * Brings pieces back from disk for readers. Guarded by the ledger. A reader gets pages for all its
 * pieces or for none, so that two readers never each hold half of what they need.
 */
final class Loads {
  /** Readers of several volumes may each hold the memory that the other waits for. */
  static final Duration BLOCKED_TOO_LONG = Duration.ofSeconds(20);

  private static final int REMEMBERED = 4096;

  private final String volume;
  private final Ledger ledger;
  private final PieceTable pieceTable;
  private final Arenas arenas;
  private final WriteBehind writeBehind;
  private final Executor threads;
  private final Set<Long> loading = new HashSet<>();
  private final Map<Long, StoreException> unreadable = recent();
  private final Map<LeaseId, Long> blockedSinceNanos = recent();

  Loads(String volume, Ledger ledger, Arenas arenas, WriteBehind writeBehind, Executor threads) {
    this.volume = volume;
    this.ledger = ledger;
    this.pieceTable = ledger.pieceTable;
    this.arenas = arenas;
    this.writeBehind = writeBehind;
    this.threads = threads;
  }

  static <K, V> Map<K, V> recent() {
    Cache<K, V> cache = CacheBuilder.newBuilder().maximumSize(REMEMBERED).build();
    return cache.asMap();
  }

  /**
   * Returns true when all are in memory, and false if that has no room for them. Until then the
   * lease holds them, and may read nothing.
   */
  boolean bringIn(LeaseId id, List<Long> pieceIds, Duration wait) {
    if (areAllHere(pieceIds)) {
      return true;
    }
    ledger.await(() -> tryToStart(pieceIds) || !canFit(pieceIds), wait.dividedBy(2));
    if (!absent(pieceIds).isEmpty()) {
      return false;
    }
    blockedSinceNanos.remove(id);
    ledger.grant(id, new Lease(Purpose.FETCH, inMemory(pieceIds)));
    ledger.await(() -> pieceIds.stream().noneMatch(loading::contains), wait.dividedBy(2));
    if (!areAllHere(pieceIds)) {
      throw DiskTier.notYet("volume %s is still reading it from its disk", volume);
    }
    return true;
  }

  /** Throws if one never will be, or if its last load has failed. */
  private boolean areAllHere(List<Long> pieceIds) {
    boolean all = true;
    for (long id : pieceIds) {
      if (pieceTable.get(id) == null) {
        StoreException failure =
            writeBehind.fileOf(id) == null
                ? writeBehind.repairs.whyGone(id)
                : unreadable.remove(id);
        if (failure != null) {
          throw failure;
        }
      }
      all &= pieceTable.get(id) != null && !loading.contains(id);
    }
    return all;
  }

  private List<Piece> inMemory(List<Long> pieceIds) {
    return pieceIds.stream().distinct().map(pieceTable::get).filter(Objects::nonNull).toList();
  }

  private List<PieceFile> absent(List<Long> pieceIds) {
    return pieceIds.stream()
        .distinct()
        .filter(id -> pieceTable.get(id) == null)
        .map(writeBehind::fileOf)
        .filter(Objects::nonNull)
        .toList();
  }

  /** A piece goes back to its GPU if that has free memory, and otherwise to the host. */
  private boolean tryToStart(List<Long> pieceIds) {
    absent(pieceIds).forEach(this::tryOnItsGpu);
    if (!canFit(pieceIds)) {
      return false;
    }
    List<PieceFile> absent = absent(pieceIds);
    List<Piece> here = onHost(pieceIds);
    long needBytes = footprintOf(absent);
    here.forEach(piece -> piece.holds++);
    long missing = new CopyCache(ledger).evictIdle(pieceTable.missingBytes(HOST, needBytes));
    here.forEach(piece -> piece.holds--);
    if (missing <= 0) {
      absent.forEach(file -> start(file, HOST));
    }
    return missing <= 0;
  }

  private void tryOnItsGpu(PieceFile file) {
    String gpu = file.gpu();
    if (!gpu.equals(HOST)
        && arenas.poolNames().contains(gpu)
        && pieceTable.missingBytes(gpu, file.sizeBytes()) <= 0) {
      try {
        start(file, gpu);
      } catch (StoreException _) {
        // Other programs hold the GPU's memory.
      }
    }
  }

  private List<Piece> onHost(List<Long> pieceIds) {
    return inMemory(pieceIds).stream().filter(each -> each.gpu().equals(HOST)).toList();
  }

  private static long footprintOf(List<PieceFile> files) {
    return files.stream().mapToLong(file -> Limits.footprint(file.sizeBytes())).sum();
  }

  private long hostBytesFor(List<Long> pieceIds) {
    return footprintOf(absent(pieceIds))
        + onHost(pieceIds).stream().mapToLong(Piece::footprint).sum();
  }

  private boolean canFit(List<Long> pieceIds) {
    return hostBytesFor(pieceIds) <= arenas.pool(HOST).capacityBytes();
  }

  /** For a caller that cannot read the pieces from their files. */
  StoreException noRoom(LeaseId id, List<Long> pieceIds) {
    if (!canFit(pieceIds)) {
      return new StoreException(
          ErrorCode.STORE_FULL,
          ("it needs %s of volume %s in memory at once, and that has %s. Copy it with a get or a"
                  + " stream, or give the volume more memory.")
              .formatted(
                  format(hostBytesFor(pieceIds)),
                  volume,
                  format(arenas.pool(HOST).capacityBytes())));
    }
    long nowNanos = ledger.clock.read();
    if (!loading.isEmpty() || writeBehind.isFreeingRoom(HOST)) {
      blockedSinceNanos.remove(id);
    }
    if (nowNanos - blockedSinceNanos.computeIfAbsent(id, _ -> nowNanos)
        < BLOCKED_TOO_LONG.toNanos()) {
      return DiskTier.notYet("volume %s is making room to read it from its disk", volume);
    }
    return new StoreException(
        ErrorCode.UNAVAILABLE,
        ("it is on the disk of volume %s, whose memory is held by readers, writers or pieces that"
                + " it cannot write. `torchstore status` shows who holds it.")
            .formatted(volume),
        StoreException.BRIEFLY);
  }

  private void start(PieceFile file, String gpu) {
    Piece piece = pieceTable.add(file.id(), gpu, file.sizeBytes()).orElseThrow();
    piece.holds++;
    loading.add(file.id());
    threads.execute(() -> load(file, piece));
  }

  private void load(PieceFile file, Piece piece) {
    try {
      arenas.warm(piece.extents());
      FileTime verified = file.read(arenas.spans(piece.extents()));
      synchronized (ledger) {
        end(piece);
        piece.sealed = true;
        writeBehind.scrubber.notePassed(file, verified);
        pieceTable.disk.loadedBytes += piece.sizeBytes();
        pieceTable.markUsed(piece);
        pieceTable.freeIfUnwanted(piece);
      }
    } catch (IOException | RuntimeException failure) {
      StoreException refusal = writeBehind.repairs.mend(file, failure);
      synchronized (ledger) {
        end(piece);
        // The leases that wait for it have not been told where it lies.
        pieceTable.free(piece);
        if (writeBehind.fileOf(piece.id()) != null) {
          unreadable.put(piece.id(), refusal);
        }
      }
    }
  }

  private void end(Piece piece) {
    loading.remove(piece.id());
    piece.holds--;
    ledger.notifyAll();
  }
}
