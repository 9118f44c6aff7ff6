package io.torchstore.volume.ledger;

import static io.torchstore.protocol.Sizes.format;
import static io.torchstore.volume.arena.Arenas.HOST;

import com.google.common.cache.Cache;
import com.google.common.cache.CacheBuilder;
import io.torchstore.protocol.Limits;
import io.torchstore.protocol.StoreException;
import io.torchstore.volume.arena.Arenas;
import io.torchstore.volume.disk.DamagedFile;
import io.torchstore.volume.disk.DataFolder;
import io.torchstore.volume.disk.PieceFile;
import io.torchstore.volume.ledger.Session.Lease;
import io.torchstore.volume.ledger.Session.Purpose;
import io.torchstore.wire.ErrorCode;
import java.io.IOException;
import java.time.Duration;
import java.util.HashSet;
import java.util.List;
import java.util.Map;
import java.util.Objects;
import java.util.Set;
import java.util.concurrent.Executor;
import java.util.function.LongConsumer;
import org.jspecify.annotations.Nullable;
import org.slf4j.Logger;
import org.slf4j.LoggerFactory;

/**
 * Brings pieces back from disk for readers. Guarded by the ledger. A reader gets pages for all its
 * pieces or for none, so that two readers never each hold half of what they need.
 */
final class Loads {
  /** Readers of several volumes may each hold the memory that the other waits for. */
  static final Duration BLOCKED_TOO_LONG = Duration.ofSeconds(20);

  private static final Logger LOG = LoggerFactory.getLogger(Loads.class);
  private static final int REMEMBERED = 4096;

  private final String volume;
  private final Ledger ledger;
  private final Shelf shelf;
  private final Arenas arenas;
  private final Filing filing;
  private final Executor threads;
  private final LongConsumer reportLost;
  private final Set<Long> loading = new HashSet<>();
  private final Map<Long, StoreException> damaged = recent();
  private final Map<Long, StoreException> unreadable = recent();
  private final Map<LeaseId, Long> blockedSinceNanos = recent();

  Loads(
      String volume,
      Ledger ledger,
      Arenas arenas,
      Filing filing,
      Executor threads,
      LongConsumer reportLost) {
    this.volume = volume;
    this.ledger = ledger;
    this.shelf = ledger.shelf;
    this.arenas = arenas;
    this.filing = filing;
    this.threads = threads;
    this.reportLost = reportLost;
  }

  private static <K, V> Map<K, V> recent() {
    Cache<K, V> cache = CacheBuilder.newBuilder().maximumSize(REMEMBERED).build();
    return cache.asMap();
  }

  /** Returns when all are in memory. Until then the lease holds them, and may read nothing. */
  void bringIn(LeaseId id, List<Long> pieceIds, Duration wait) {
    if (areAllHere(pieceIds)) {
      return;
    }
    ledger.await(() -> tryToStart(pieceIds), wait.dividedBy(2));
    if (!absent(pieceIds).isEmpty()) {
      throw noRoom(id);
    }
    blockedSinceNanos.remove(id);
    ledger.grant(id, new Lease(Purpose.FETCH, inMemory(pieceIds)));
    ledger.await(() -> pieceIds.stream().noneMatch(loading::contains), wait.dividedBy(2));
    if (!areAllHere(pieceIds)) {
      throw DiskTier.notYet("volume %s is still reading it from its disk", volume);
    }
  }

  /** Throws if one never will be, or if its last load has failed. */
  private boolean areAllHere(List<Long> pieceIds) {
    boolean all = true;
    for (long id : pieceIds) {
      if (shelf.get(id) == null) {
        StoreException failure =
            filing.fileOf(id) == null
                ? damaged.getOrDefault(id, Ledger.evicted())
                : unreadable.remove(id);
        if (failure != null) {
          throw failure;
        }
      }
      all &= shelf.get(id) != null && !loading.contains(id);
    }
    return all;
  }

  private List<Piece> inMemory(List<Long> pieceIds) {
    return pieceIds.stream().distinct().map(shelf::get).filter(Objects::nonNull).toList();
  }

  private List<PieceFile> absent(List<Long> pieceIds) {
    return pieceIds.stream()
        .distinct()
        .filter(id -> shelf.get(id) == null)
        .map(filing::fileOf)
        .filter(Objects::nonNull)
        .toList();
  }

  /** A piece goes back to its GPU if that has free memory, and otherwise to the host. */
  private boolean tryToStart(List<Long> pieceIds) {
    absent(pieceIds).forEach(this::tryOnItsGpu);
    List<PieceFile> absent = absent(pieceIds);
    List<Piece> here = inMemory(pieceIds).stream().filter(each -> each.gpu().equals(HOST)).toList();
    long needBytes = absent.stream().mapToLong(file -> Limits.footprint(file.sizeBytes())).sum();
    checkFits(needBytes + here.stream().mapToLong(Piece::footprint).sum());
    here.forEach(piece -> piece.holds++);
    long missing = new Copies(ledger).evictIdle(shelf.missingBytes(HOST, needBytes));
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
        && shelf.missingBytes(gpu, file.sizeBytes()) <= 0) {
      try {
        start(file, gpu);
      } catch (StoreException _) {
        // Other programs hold the GPU's memory.
      }
    }
  }

  private void checkFits(long sizeBytes) {
    long capacityBytes = arenas.pool(HOST).capacityBytes();
    if (sizeBytes > capacityBytes) {
      throw new StoreException(
          ErrorCode.STORE_FULL,
          ("the read needs %s of volume %s in memory at once, and that has %s. Read a part at a"
                  + " time, or give the volume more memory.")
              .formatted(format(sizeBytes), volume, format(capacityBytes)));
    }
  }

  private StoreException noRoom(LeaseId id) {
    long nowNanos = ledger.clock.read();
    if (!loading.isEmpty() || filing.isFreeingRoom(HOST)) {
      blockedSinceNanos.remove(id);
    }
    if (nowNanos - blockedSinceNanos.computeIfAbsent(id, _ -> nowNanos)
        < BLOCKED_TOO_LONG.toNanos()) {
      return DiskTier.notYet("volume %s is making room to read it from its disk", volume);
    }
    return new StoreException(
        ErrorCode.UNAVAILABLE,
        ("it is on the disk of volume %s, whose memory is held by readers, writers or pieces that"
                + " it cannot write. Close views and streams, or give the volume more memory.")
            .formatted(volume),
        StoreException.BRIEFLY);
  }

  private void start(PieceFile file, String gpu) {
    Piece piece = shelf.add(file.id(), gpu, file.sizeBytes()).orElseThrow();
    piece.holds++;
    loading.add(file.id());
    threads.execute(() -> load(file, piece));
  }

  private void load(PieceFile file, Piece piece) {
    try {
      arenas.warm(piece.extents());
      file.read(arenas.spans(piece.extents()));
      end(piece, null);
    } catch (DamagedFile damage) {
      // The controller hears first, so that a reader who then asks it learns of the loss.
      if (dropDamaged(file, damage)) {
        reportLost.accept(file.id());
      }
      end(piece, damage);
    } catch (IOException | RuntimeException failure) {
      LOG.warn("Could not read {}: {}", file.path(), DataFolder.describe(failure));
      end(piece, failure);
    }
  }

  /** Returns false if the piece was freed meanwhile, which explains a missing file. */
  private boolean dropDamaged(PieceFile file, DamagedFile damage) {
    synchronized (ledger) {
      if (!file.equals(filing.fileOf(file.id()))) {
        return false;
      }
      LOG.error("Removing a damaged file: {}", damage.getMessage());
      filing.remove(file.id());
      shelf.disk.damagedFiles++;
      // On this code, clients try the other holders and then ask the controller again.
      damaged.put(
          file.id(),
          new StoreException(
              ErrorCode.VERSION_EVICTED,
              "volume %s had it in a damaged file: %s".formatted(volume, damage.getMessage())));
      return true;
    }
  }

  private void end(Piece piece, @Nullable Exception failure) {
    synchronized (ledger) {
      loading.remove(piece.id());
      piece.holds--;
      if (failure == null) {
        piece.sealed = true;
        shelf.disk.loadedBytes += piece.sizeBytes();
        shelf.markUsed(piece);
        shelf.freeIfUnwanted(piece);
      } else {
        // The leases that wait for it have not been told where it lies.
        shelf.free(piece);
        if (filing.fileOf(piece.id()) != null) {
          unreadable.put(
              piece.id(),
              new StoreException(
                  ErrorCode.UNAVAILABLE,
                  "volume %s cannot read its disk: %s"
                      .formatted(volume, DataFolder.describe(failure))));
        }
      }
      ledger.notifyAll();
    }
  }
}
