package io.torchstore.volume.ledger;

import static io.torchstore.protocol.Sizes.format;

import com.google.common.collect.EnumMultiset;
import com.google.common.collect.Multiset;
import io.torchstore.protocol.Limits;
import io.torchstore.protocol.StoreException;
import io.torchstore.volume.arena.Allocator;
import io.torchstore.volume.arena.Arenas;
import io.torchstore.volume.arena.Extent;
import io.torchstore.wire.ErrorCode;
import java.util.Collection;
import java.util.HashMap;
import java.util.Iterator;
import java.util.LinkedHashSet;
import java.util.List;
import java.util.Map;
import java.util.Optional;
import java.util.function.Function;
import org.jspecify.annotations.Nullable;

/** Owns a volume's pieces and the pages that they take. Guarded by the ledger. */
final class PieceTable {
  /** Why a copy was let go. */
  enum Eviction {
    /** A writer needed its memory. */
    PUT,
    /** Another copy did. */
    COPY,
    /** The catalog no longer has its version. */
    OBSOLETE
  }

  final Multiset<Eviction> evictions = EnumMultiset.create(Eviction.class);
  final DiskCounts disk = new DiskCounts();
  final Bases bases;
  final Shadows shadows;
  final Slots slots;
  Backing backing = Backing.NONE;

  private final Arenas arenas;
  private final Runnable pagesFreed;
  private final Map<Long, Piece> pieces = new HashMap<>();
  private final LinkedHashSet<Copy> copiesByUse = new LinkedHashSet<>();

  /** The sealed pieces that are on disk too, or are being written again. */
  private final LinkedHashSet<Piece> filedByUse = new LinkedHashSet<>();

  private long lastSpareId;

  PieceTable(Arenas arenas, Object lock) {
    this.arenas = arenas;
    pagesFreed = lock::notifyAll;
    bases = new Bases(arenas);
    shadows = new Shadows(arenas, lock);
    slots = new Slots(arenas);
  }

  @Nullable Piece get(long id) {
    return pieces.get(id);
  }

  Collection<Piece> all() {
    return pieces.values();
  }

  /** Least recently used first. */
  List<Copy> copies() {
    return List.copyOf(copiesByUse);
  }

  long copyBytes() {
    return copiesByUse.stream().mapToLong(Piece::footprint).sum();
  }

  Optional<Piece> add(long id, String gpu, long sizeBytes) {
    return add(gpu, sizeBytes, place -> new Piece(id, gpu, sizeBytes, place));
  }

  private <T extends Piece> Optional<T> add(
      String gpu, long sizeBytes, Function<List<Extent>, T> make) {
    if (!packs(gpu, sizeBytes)) {
      return allocate(gpu, sizeBytes).map(make).map(this::put);
    }
    if (!slots.hasRoom(sizeBytes)) {
      allocate(gpu, sizeBytes).ifPresent(page -> slots.addPage(page.getFirst(), sizeBytes));
    }
    return slots.hasRoom(sizeBytes)
        ? Optional.of(put(slots.add(sizeBytes, make)))
        : Optional.empty();
  }

  /** With a disk, memory is made free by whole pieces, which must each give a page back. */
  private boolean packs(String gpu, long sizeBytes) {
    return gpu.equals(Arenas.HOST) && backing.equals(Backing.NONE) && Slots.suit(sizeBytes);
  }

  private Optional<List<Extent>> allocate(String gpu, long sizeBytes) {
    bases.makeWay(gpu, Limits.footprint(sizeBytes));
    if (gpu.equals(Arenas.HOST)) {
      shadows.makeWay(Limits.footprint(sizeBytes));
    }
    return arenas.pool(gpu).allocate(sizeBytes);
  }

  /** Memory for a piece that has no id yet. It goes by a negative one, which no catalog gives. */
  Optional<Piece> addUnnamed(String gpu, long sizeBytes) {
    return add(--lastSpareId, gpu, sizeBytes);
  }

  /** The same, if the pool need not grow. */
  Optional<Piece> addSpare(String gpu, long sizeBytes) {
    return arenas.pool(gpu).hasSpare(sizeBytes) ? addUnnamed(gpu, sizeBytes) : Optional.empty();
  }

  Piece rename(Piece unnamed, long id) {
    pieces.remove(unnamed.id());
    unnamed.rename(id);
    return put(unnamed);
  }

  void seal(Piece piece) {
    piece.sealed = true;
    if (!piece.condemned) {
      backing.add(piece);
      shadows.sealed(piece);
    }
  }

  Optional<Copy> addCopy(long id, long sizeBytes) {
    return add(Arenas.HOST, sizeBytes, place -> new Copy(id, sizeBytes, place));
  }

  private <T extends Piece> T put(T piece) {
    pieces.put(piece.id(), piece);
    markUsed(piece);
    return piece;
  }

  void markUsed(Piece piece) {
    if (piece instanceof Copy copy && copy.yields() && !copy.isEvicted()) {
      copiesByUse.addLast(copy);
    } else if (piece.sealed && !piece.staysOnDisk() && backing.filed().contains(piece.id())) {
      filedByUse.addLast(piece);
    }
  }

  /** Makes it this volume's own, even if it had been ordered freed while a reader held it. */
  void keep(Piece piece) {
    piece.condemned = false;
    if (piece instanceof Copy copy) {
      copy.kept = true;
      copiesByUse.remove(copy);
    }
    backing.add(piece);
  }

  /** Its file goes at once, and its pages with its last hold. */
  void condemn(long id) {
    backing.remove(id);
    Piece piece = pieces.get(id);
    if (piece != null) {
      piece.condemned = true;
      filedByUse.remove(piece);
      freeIfUnwanted(piece);
    }
  }

  long spillableBytes(String gpu) {
    return filedByUse.stream()
        .filter(piece -> piece.isIdle() && piece.gpu().equals(gpu))
        .mapToLong(Piece::footprint)
        .sum();
  }

  /** Frees the pages of idle pieces whose files are verified. Returns what is still missing. */
  long spill(String gpu, long missingBytes) {
    long missing = missingBytes;
    for (Iterator<Piece> byUse = filedByUse.iterator(); missing > 0 && byUse.hasNext(); ) {
      Piece piece = byUse.next();
      if (piece.isIdle() && piece.gpu().equals(gpu) && backing.vouchesFor(piece.id())) {
        byUse.remove();
        free(piece);
        missing -= piece.footprint();
      }
    }
    backing.hurry(gpu, missing);
    return missing;
  }

  void freeIfUnwanted(Piece piece) {
    if (piece instanceof FiledPiece filed) {
      filed.closeIfIdle();
      return;
    }
    if (!piece.isUnwanted()) {
      if (piece.isIdle() && filedByUse.contains(piece)) {
        // Whoever waits for room may now evict it.
        pagesFreed.run();
      }
      return;
    }
    if (piece instanceof Copy copy && !copy.isEvicted()) {
      evictions.add(Eviction.OBSOLETE, copy.yields() ? 1 : 0);
      copy.evict();
    }
    if (piece.holds == 0) {
      free(piece);
    }
  }

  void free(Piece piece) {
    if (pieces.remove(piece.id(), piece)) {
      copiesByUse.remove(piece);
      shadows.freed(piece);
      if (piece.isInSlot()) {
        slots.free(piece);
      } else {
        bases.retire(piece);
      }
      pagesFreed.run();
    }
  }

  /** What it lacks once small pieces have been moved together. */
  long missingBytes(String gpu, long sizeBytes) {
    if (packs(gpu, sizeBytes) && slots.hasRoom(sizeBytes)) {
      return 0;
    }
    if (gpu.equals(Arenas.HOST) && Limits.footprint(sizeBytes) > freeBytes(gpu)) {
      slots.compact();
    }
    return Limits.footprint(sizeBytes) - freeBytes(gpu);
  }

  long freeBytes(String gpu) {
    return arenas.pool(gpu).freeBytes()
        + bases.bytes(gpu)
        + (gpu.equals(Arenas.HOST) ? shadows.bytes() : 0);
  }

  StoreException full(String volume, String gpu, long sizeBytes) {
    long brief = 0;
    long openEnded = 0;
    for (Piece piece : pieces.values()) {
      if ((piece.condemned || piece.yields()) && piece.gpu().equals(gpu)) {
        brief += piece.openEndedHolds == 0 ? piece.footprint() : 0;
        openEnded += piece.openEndedHolds == 0 ? 0 : piece.footprint();
      }
    }
    Allocator pool = arenas.pool(gpu);
    return new StoreException(
        ErrorCode.STORE_FULL,
        ("it needs %s and volume %s has %s free of %s (readers hold older versions: %s in views,"
                + " streams and prefetches, and %s in copies under way). `torchstore status`"
                + " shows whose they are. Close or end them, or give the volume more memory.")
            .formatted(
                format(sizeBytes),
                volume,
                format(freeBytes(gpu)),
                format(pool.capacityBytes()),
                format(openEnded),
                format(brief)),
        brief >= missingBytes(gpu, sizeBytes)
            ? StoreException.UNTIL_DEADLINE
            : StoreException.BRIEFLY);
  }
}
