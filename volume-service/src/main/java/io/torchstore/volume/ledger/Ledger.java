package io.torchstore.volume.ledger;

import static io.torchstore.protocol.Sizes.format;

import com.google.common.base.Ticker;
import io.torchstore.protocol.Limits;
import io.torchstore.protocol.StoreException;
import io.torchstore.volume.arena.Allocator;
import io.torchstore.volume.arena.Arenas;
import io.torchstore.volume.ledger.Session.Lease;
import io.torchstore.volume.ledger.Session.Purpose;
import io.torchstore.wire.ErrorCode;
import java.time.Duration;
import java.util.ArrayList;
import java.util.HashMap;
import java.util.List;
import java.util.Map;
import java.util.Optional;
import java.util.concurrent.TimeUnit;
import java.util.function.BooleanSupplier;
import java.util.function.Function;

/**
 * Owns a volume's pieces, its clients' leases on them, and the allocators. A piece's pages are
 * reused only when nothing holds it, and, if it is sealed, the controller has ordered it freed.
 */
public final class Ledger {
  public static final Duration REMOTE_LEASE = Duration.ofSeconds(30);

  private final Arenas arenas;
  private final Ticker clock;
  private final Map<Long, Piece> pieces = new HashMap<>();
  private final Map<String, Session> sessions = new HashMap<>();
  private long lastOrder;

  public Ledger(Arenas arenas, Ticker clock) {
    this.arenas = arenas;
    this.clock = clock;
  }

  /** Begins the session of a client that has connected to the Unix socket. */
  public synchronized Session beginLocal(String clientId) {
    var session = new Session(clientId, true);
    if (sessions.putIfAbsent(clientId, session) != null) {
      throw StoreException.invalid("a client of that id is already connected");
    }
    return session;
  }

  public synchronized void end(Session session) {
    sessions.remove(session.clientId, session);
    session.leases.values().forEach(this::letGo);
    session.leases.clear();
  }

  /** Ends the sessions of silent remote clients, and returns those that were writing. */
  public synchronized List<String> endLapsed() {
    var writers = new ArrayList<String>();
    for (Session session : List.copyOf(sessions.values())) {
      if (!session.local && clock.read() - session.seenNanos > REMOTE_LEASE.toNanos()) {
        if (session.isWriting()) {
          writers.add(session.clientId);
        }
        end(session);
      }
    }
    return writers;
  }

  /** The client's session, which this call keeps alive. */
  public synchronized Session touch(String clientId, boolean local) {
    Session known = sessions.get(clientId);
    if (local && (known == null || !known.local)) {
      throw new StoreException(ErrorCode.UNAVAILABLE, "the volume's socket has closed");
    }
    Session session = sessions.computeIfAbsent(clientId, id -> new Session(id, false));
    session.seenNanos = clock.read();
    return session;
  }

  private Map<Long, Lease> leasesOf(LeaseId id) {
    return touch(id.clientId(), id.local()).leases;
  }

  /** Takes pages for a piece, waiting for holders to make way. Empty if there are too few. */
  public synchronized Optional<Piece> reserve(
      LeaseId id, long pieceId, long sizeBytes, String gpu, Duration wait) {
    Limits.check("the size of a piece", sizeBytes, Limits.PIECE_BYTES);
    Allocator pool = arenas.pool(gpu);
    await(() -> pieces.containsKey(pieceId) || missingBytes(gpu, sizeBytes) <= 0, wait);
    Map<Long, Lease> leases = leasesOf(id);
    Piece repeated = pieces.get(pieceId);
    if (repeated != null) {
      return Optional.of(leased(id, pieceId, true));
    }
    Optional<Piece> piece =
        pool.allocate(sizeBytes).map(extents -> new Piece(pieceId, gpu, sizeBytes, extents));
    if (piece.isPresent()) {
      pieces.put(pieceId, piece.get());
      grant(leases, id, new Lease(Purpose.WRITE, List.of(piece.get())));
    }
    return piece;
  }

  public synchronized long missingBytes(String gpu, long sizeBytes) {
    return Limits.footprint(sizeBytes) - arenas.pool(gpu).freeBytes();
  }

  /** Why a piece that the controller admitted does not fit. */
  public synchronized StoreException full(String volume, String gpu, long sizeBytes) {
    long brief = 0;
    long openEnded = 0;
    for (Piece piece : pieces.values()) {
      if (piece.condemned && piece.gpu().equals(gpu)) {
        long bytes = Limits.footprint(piece.sizeBytes());
        brief += piece.openEndedHolds == 0 ? bytes : 0;
        openEnded += piece.openEndedHolds == 0 ? 0 : bytes;
      }
    }
    Allocator pool = arenas.pool(gpu);
    return new StoreException(
        ErrorCode.STORE_FULL,
        ("it needs %s and volume %s has %s free of %s (readers hold older versions: %s in views,"
                + " streams and prefetches, and %s in copies under way). Close them or give the"
                + " volume more memory.")
            .formatted(
                format(sizeBytes),
                volume,
                format(pool.freeBytes()),
                format(pool.capacityBytes()),
                format(openEnded),
                format(brief)),
        brief >= missingBytes(gpu, sizeBytes)
            ? StoreException.UNTIL_DEADLINE
            : StoreException.BRIEFLY);
  }

  public synchronized boolean isSealed(long pieceId) {
    Piece piece = pieces.get(pieceId);
    return piece != null && piece.sealed && !piece.condemned;
  }

  /** Makes a reserved piece immutable and ends its lease. Returns whether the volume holds it. */
  public synchronized boolean seal(LeaseId id, long pieceId) {
    Lease lease = leasesOf(id).get(id.number());
    if (lease != null) {
      leased(id, pieceId, true).sealed = true;
      release(id);
    }
    return isSealed(pieceId);
  }

  /** Holds all the pieces or none. One that is condemned but still held can be joined. */
  public synchronized List<Piece> lease(LeaseId id, List<Long> pieceIds, boolean openEnded) {
    Map<Long, Lease> leases = leasesOf(id);
    var found = new ArrayList<Piece>();
    for (long pieceId : pieceIds) {
      Piece piece = pieces.get(pieceId);
      if (piece == null || !piece.sealed) {
        throw new StoreException(
            ErrorCode.VERSION_EVICTED, "the version was evicted before it could be read");
      }
      found.add(piece);
    }
    grant(leases, id, new Lease(openEnded ? Purpose.OPEN_ENDED_READ : Purpose.READ, found));
    return found;
  }

  /** Lease numbers are never reused, so one that is here has held since it was granted. */
  public synchronized void confirm(LeaseId id) {
    if (!leasesOf(id).containsKey(id.number())) {
      throw new StoreException(
          ErrorCode.VERSION_EVICTED, "the client's lease on the volume has lapsed");
    }
  }

  public synchronized void release(LeaseId id) {
    Lease lease = leasesOf(id).remove(id.number());
    if (lease != null) {
      letGo(lease);
    }
  }

  /** Runs a copy outside the lock. The piece stays in place even if its lease ends meanwhile. */
  public <T> T copying(LeaseId id, long pieceId, boolean write, Function<Piece, T> copy) {
    Piece piece;
    synchronized (this) {
      piece = leased(id, pieceId, write);
      piece.holds++;
    }
    try {
      return copy.apply(piece);
    } finally {
      synchronized (this) {
        piece.holds--;
        freeIfUnwanted(piece);
      }
    }
  }

  private Piece leased(LeaseId id, long pieceId, boolean write) {
    Lease lease = leasesOf(id).get(id.number());
    Piece piece = pieces.get(pieceId);
    if (lease == null
        || piece == null
        || !lease.pieces().contains(piece)
        || (lease.purpose() == Purpose.WRITE) != write) {
      throw new StoreException(
          write ? ErrorCode.PUT_ABORTED : ErrorCode.VERSION_EVICTED,
          "the client's lease on the volume has lapsed");
    }
    return piece;
  }

  /** Carries out the controller's orders, of which {@code through} is the last. */
  public synchronized void obey(List<Long> free, long through) {
    free.forEach(this::condemn);
    lastOrder = Math.max(lastOrder, through);
    notifyAll();
  }

  public synchronized void condemn(long pieceId) {
    Piece piece = pieces.get(pieceId);
    if (piece != null) {
      piece.condemned = true;
      freeIfUnwanted(piece);
    }
  }

  /**
   * Lets orders that are on their way arrive, so that their pages are reused and none are added.
   */
  public synchronized void awaitOrder(long order, Duration wait) {
    await(() -> lastOrder >= order, wait);
  }

  public synchronized List<Long> pieceIds() {
    return List.copyOf(pieces.keySet());
  }

  private void grant(Map<Long, Lease> leases, LeaseId id, Lease lease) {
    for (Piece piece : lease.pieces()) {
      piece.holds++;
      piece.openEndedHolds += lease.purpose() == Purpose.OPEN_ENDED_READ ? 1 : 0;
    }
    Lease repeated = leases.put(id.number(), lease);
    if (repeated != null) {
      letGo(repeated);
    }
  }

  private void letGo(Lease lease) {
    for (Piece piece : lease.pieces()) {
      piece.holds--;
      piece.openEndedHolds -= lease.purpose() == Purpose.OPEN_ENDED_READ ? 1 : 0;
      freeIfUnwanted(piece);
    }
  }

  private void freeIfUnwanted(Piece piece) {
    if (piece.holds == 0 && (piece.condemned || !piece.sealed)) {
      pieces.remove(piece.id());
      arenas.pool(piece.gpu()).free(piece.extents());
      notifyAll();
    }
  }

  private void await(BooleanSupplier condition, Duration wait) {
    long until = System.nanoTime() + wait.toNanos();
    try {
      for (long left = wait.toNanos();
          left > 0 && !condition.getAsBoolean();
          left = until - System.nanoTime()) {
        TimeUnit.NANOSECONDS.timedWait(this, left);
      }
    } catch (InterruptedException stopping) {
      Thread.currentThread().interrupt();
      throw new StoreException(ErrorCode.UNAVAILABLE, "the volume is stopping");
    }
  }
}
