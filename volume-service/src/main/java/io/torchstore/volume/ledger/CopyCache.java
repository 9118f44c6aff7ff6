package io.torchstore.volume.ledger;

import io.torchstore.protocol.Limits;
import io.torchstore.protocol.StoreException;
import io.torchstore.volume.arena.Arenas;
import io.torchstore.volume.ledger.PieceTable.Eviction;
import io.torchstore.volume.ledger.Session.Lease;
import io.torchstore.volume.ledger.Session.Purpose;
import java.time.Duration;
import java.util.ArrayList;
import java.util.List;
import java.util.Optional;
import java.util.function.Consumer;
import java.util.function.Predicate;
import org.jspecify.annotations.Nullable;

/**
 * The ledger's rules for copies, under its lock. The catalog counts their pages as free, so they
 * yield to any writer.
 */
public final class CopyCache {
  public record Wanted(long piece, long sizeBytes, boolean worthPulling) {}

  /** A leased piece, and how much of it may be read. */
  public record Ready(Piece piece, long readyBytes) {}

  public enum State {
    ABSENT,
    PULLING,
    COMPLETE
  }

  private final Ledger ledger;
  private final PieceTable pieceTable;

  public CopyCache(Ledger ledger) {
    this.ledger = ledger;
    this.pieceTable = ledger.pieceTable;
  }

  /**
   * Settles which pieces a Fetch waits for, unless it is a repeated one. {@code pull} is given each
   * new copy, and owes it an {@link #endPull}.
   */
  public void beginFetch(LeaseId id, List<Wanted> wanted, Consumer<Copy> pull) {
    synchronized (ledger) {
      if (ledger.leasesOf(id).containsKey(id.number())) {
        return;
      }
      // What is here is held first, so that the call's own new copies do not evict it.
      holdForFetch(id, wanted);
      for (Wanted each : wanted) {
        if (each.worthPulling && !ledger.has(each.piece) && makeWayForCopy(each.sizeBytes)) {
          pieceTable.addCopy(each.piece, each.sizeBytes).ifPresent(pull);
        }
      }
      holdForFetch(id, wanted);
    }
  }

  private void holdForFetch(LeaseId id, List<Wanted> wanted) {
    var here = new ArrayList<Piece>();
    for (Wanted each : wanted) {
      Piece piece = pieceTable.get(each.piece);
      if (piece != null && isHereOrComing(piece)) {
        here.add(piece);
      }
    }
    if (!here.isEmpty()) {
      ledger.grant(id, new Lease(Purpose.FETCH, here));
    }
  }

  private static boolean isHereOrComing(Piece piece) {
    return piece instanceof Copy copy ? !copy.isEvicted() : piece.sealed;
  }

  private boolean makeWayForCopy(long sizeBytes) {
    long missing = pieceTable.missingBytes(Arenas.HOST, sizeBytes);
    if (ledger.hasWaitingWriter()
        || (missing > 0
            && missing > bytesOf(Copy::isIdle) + pieceTable.spillableBytes(Arenas.HOST))) {
      pieceTable.backing.hurry(Arenas.HOST, missing);
      return false;
    }
    return evictIdle(missing) <= 0;
  }

  /** Frees host memory that nobody uses, copies first. Returns what is still missing. */
  long evictIdle(long missingBytes) {
    return pieceTable.spill(Arenas.HOST, evict(Eviction.COPY, missingBytes, Copy::isIdle));
  }

  /** Leases what arrived, or throws why some did not. Empty while pulls are under way. */
  public Optional<List<Piece>> finishFetch(LeaseId id, boolean openEnded, Duration wait) {
    synchronized (ledger) {
      Lease fetch = ledger.leasesOf(id).get(id.number());
      if (fetch == null || fetch.purpose() != Purpose.FETCH) {
        return Optional.of(fetch == null ? List.of() : fetch.pieces());
      }
      List<Copy> copies =
          fetch.pieces().stream().filter(Copy.class::isInstance).map(Copy.class::cast).toList();
      ledger.await(() -> failureOf(copies) != null || isSettled(copies), wait);
      ledger.confirm(id);
      StoreException failure = failureOf(copies);
      if (failure != null) {
        ledger.release(id);
        throw failure;
      }
      if (!isSettled(copies)) {
        return Optional.empty();
      }
      List<Piece> arrived = fetch.pieces().stream().filter(Piece::isReadable).toList();
      if (arrived.isEmpty()) {
        ledger.release(id);
      } else {
        ledger.grant(id, new Lease(openEnded ? Purpose.OPEN_ENDED_READ : Purpose.READ, arrived));
      }
      return Optional.of(arrived);
    }
  }

  private static boolean isSettled(List<Copy> copies) {
    return copies.stream().allMatch(copy -> copy.sealed || copy.isEvicted());
  }

  private static @Nullable StoreException failureOf(List<Copy> copies) {
    for (Copy copy : copies) {
      if (copy.failure != null) {
        return copy.failure;
      }
    }
    return null;
  }

  /** For another volume: leases a piece, whole or not, and waits until more of it is ready. */
  public Ready awaitBytes(LeaseId id, long pieceId, long heldBytes, Duration wait) {
    synchronized (ledger) {
      Piece piece = pieceTable.get(pieceId);
      if (piece == null || !isHereOrComing(piece)) {
        throw Ledger.evicted();
      }
      Limits.check("what the caller holds of the piece", heldBytes, piece.sizeBytes() - 1);
      ledger.grant(id, new Lease(Purpose.READ, List.of(piece)));
      if (!(piece instanceof Copy copy)) {
        return new Ready(piece, piece.sizeBytes());
      }
      ledger.await(() -> copy.readyBytes > heldBytes || copy.isEvicted(), wait);
      if (copy.isEvicted()) {
        throw Ledger.evicted();
      }
      return new Ready(copy, copy.readyBytes);
    }
  }

  public void advance(Copy copy, long readyBytes) {
    synchronized (ledger) {
      copy.readyBytes = readyBytes;
      ledger.notifyAll();
    }
  }

  /** Nothing may write to the copy any more. An unfinished one without a failure is left out. */
  public void endPull(Copy copy, @Nullable StoreException failure) {
    synchronized (ledger) {
      copy.pulling = false;
      copy.holds--;
      copy.sealed = copy.readyBytes == copy.sizeBytes();
      if (!copy.sealed && !copy.isEvicted()) {
        copy.failure = failure;
        copy.evict();
      }
      pieceTable.freeIfUnwanted(copy);
      ledger.notifyAll();
    }
  }

  /** Makes a leased piece this volume's own. Returns false if a writer has evicted it already. */
  public boolean keep(Piece piece) {
    synchronized (ledger) {
      if (piece.isReadable()) {
        pieceTable.keep(piece);
      }
      return piece.isReadable();
    }
  }

  /**
   * Evicts copies, and pieces that are on disk, for a writer. Returns what it will still lack once
   * the copies' readers are done.
   */
  public long makeWay(String gpu, long sizeBytes) {
    synchronized (ledger) {
      long missing = pieceTable.missingBytes(gpu, sizeBytes);
      if (!gpu.equals(Arenas.HOST)) {
        return spill(gpu, missing);
      }
      missing -= bytesOf(copy -> copy.isEvicted() && copy.openEndedHolds == 0);
      missing = spill(gpu, evict(Eviction.PUT, missing, Copy::isIdle));
      missing = evict(Eviction.PUT, missing, copy -> !copy.isLeased());
      missing = evict(Eviction.PUT, missing, copy -> copy.openEndedHolds == 0);
      ledger.notifyAll();
      return missing;
    }
  }

  /** Counts on the idle pieces that go as soon as their files have been verified. */
  private long spill(String gpu, long missingBytes) {
    long missing = pieceTable.spill(gpu, missingBytes);
    return missing > 0 ? missing - pieceTable.spillableBytes(gpu) : missing;
  }

  private long evict(Eviction cause, long missingBytes, Predicate<Copy> which) {
    long missing = missingBytes;
    for (Copy copy : missing > 0 ? pieceTable.copies() : List.<Copy>of()) {
      if (missing > 0 && !copy.isEvicted() && which.test(copy)) {
        copy.evict();
        pieceTable.freeIfUnwanted(copy);
        pieceTable.evictions.add(cause);
        missing -= copy.footprint();
      }
    }
    return missing;
  }

  private long bytesOf(Predicate<Copy> which) {
    return pieceTable.copies().stream().filter(which).mapToLong(Piece::footprint).sum();
  }

  public State state(long pieceId) {
    synchronized (ledger) {
      if (pieceTable.get(pieceId) instanceof Copy copy && copy.yields() && !copy.isEvicted()) {
        return copy.sealed ? State.COMPLETE : State.PULLING;
      }
      return State.ABSENT;
    }
  }

  public List<Copy> all() {
    synchronized (ledger) {
      return pieceTable.copies();
    }
  }

  /** Ends every pull. */
  public void evictAll() {
    synchronized (ledger) {
      pieceTable.copies().forEach(Copy::evict);
      ledger.notifyAll();
    }
  }
}
