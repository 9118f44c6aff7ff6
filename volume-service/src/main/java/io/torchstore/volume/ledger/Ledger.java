package io.torchstore.volume.ledger;

import com.google.common.base.Ticker;
import io.torchstore.protocol.Limits;
import io.torchstore.protocol.StoreException;
import io.torchstore.transport.local.RecallPage;
import io.torchstore.volume.arena.Arenas;
import io.torchstore.volume.ledger.Session.Lease;
import io.torchstore.volume.ledger.Session.Purpose;
import io.torchstore.volume.ledger.Session.Recalled;
import io.torchstore.wire.ErrorCode;
import java.time.Duration;
import java.util.ArrayList;
import java.util.Collection;
import java.util.HashMap;
import java.util.List;
import java.util.Map;
import java.util.Optional;
import java.util.concurrent.TimeUnit;
import java.util.function.BooleanSupplier;
import java.util.function.Function;
import java.util.stream.Stream;

/**
 * Owns the leases of a volume's clients, and the lock on its piece table. A piece's pages are
 * reused only when nothing holds it, and, if it is sealed, the controller has ordered it freed.
 */
public final class Ledger {
  public static final Duration REMOTE_LEASE = Duration.ofSeconds(Limits.REMOTE_LEASE_SECONDS);

  final PieceTable pieceTable;
  public final Arrivals arrivals;
  long abandonedLeases;
  final Ticker clock;
  private final Map<String, Session> sessions = new HashMap<>();
  private long lastOrder;
  private int waitingWriters;

  public Ledger(Arenas arenas, Ticker clock) {
    this.pieceTable = new PieceTable(arenas, this);
    this.clock = clock;
    arrivals = new Arrivals(this, arenas);
  }

  /** Begins the session of a client that has connected to the Unix socket. */
  public synchronized Session beginLocal(String clientId, Optional<RecallPage> recalls) {
    var session = new Session(clientId, true, recalls);
    if (sessions.putIfAbsent(clientId, session) != null) {
      throw StoreException.invalid("a client of that id is already connected");
    }
    return session;
  }

  public synchronized void end(Session session) {
    sessions.remove(session.clientId, session);
    session.allLeases().forEach(this::letGo);
    abandonedLeases += session.leases.size();
    session.leases.clear();
    session.recalled.clear();
  }

  Collection<Session> sessions() {
    return sessions.values();
  }

  /** Ends the sessions of silent remote clients, and returns those that were writing. */
  public synchronized List<String> endLapsed() {
    pieceTable.bases.expire(clock.read());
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
    Session session =
        sessions.computeIfAbsent(clientId, id -> new Session(id, false, Optional.empty()));
    session.seenNanos = clock.read();
    return session;
  }

  Map<Long, Lease> leasesOf(LeaseId id) {
    return touch(id.clientId(), id.local()).leases;
  }

  /** Takes pages for a piece, waiting for holders to make way. Empty if there are too few. */
  public synchronized Optional<Piece> reserve(
      LeaseId id, long pieceId, long sizeBytes, String gpu, Duration wait) {
    Limits.check("the size of a piece", sizeBytes, Limits.PIECE_BYTES);
    Optional<Piece> spare =
        spareOf(id).filter(held -> held.sizeBytes() == sizeBytes && held.gpu().equals(gpu));
    if (spare.isPresent() && !has(pieceId)) {
      return Optional.of(grantToWriter(id, pieceTable.rename(spare.get(), pieceId)));
    }
    waitingWriters++;
    try {
      await(
          () -> has(pieceId) || pieceTable.spill(gpu, pieceTable.missingBytes(gpu, sizeBytes)) <= 0,
          wait);
    } finally {
      waitingWriters--;
    }
    touch(id.clientId(), id.local());
    if (has(pieceId)) {
      return Optional.of(leased(id, pieceId, true));
    }
    return pieceTable.add(pieceId, gpu, sizeBytes).map(added -> grantToWriter(id, added));
  }

  /** In any state, in memory or on disk. */
  boolean has(long pieceId) {
    return pieceTable.get(pieceId) != null || isOnDisk(pieceId);
  }

  public synchronized boolean isOnDisk(long pieceId) {
    return pieceTable.backing.filed().contains(pieceId);
  }

  /** Takes pages that nobody is waiting for, which a later {@link #reserve} makes a piece's. */
  public synchronized Optional<Piece> reserveSpare(LeaseId id, long sizeBytes, String gpu) {
    Limits.check("the size of a piece", sizeBytes, Limits.PIECE_BYTES);
    return spareOf(id)
        .or(() ->
            hasWaitingWriter()
                ? Optional.empty()
                : pieceTable.addSpare(gpu, sizeBytes).map(added -> grantToWriter(id, added)));
  }

  Optional<Piece> spareOf(LeaseId id) {
    return Optional.ofNullable(leasesOf(id).get(id.number()))
        .flatMap(lease -> lease.pieces().stream().filter(piece -> piece.id() < 0).findFirst());
  }

  private Piece grantToWriter(LeaseId id, Piece piece) {
    grant(id, new Lease(Purpose.WRITE, List.of(piece)));
    return piece;
  }

  long leaseCount(Purpose purpose) {
    return sessions.values().stream()
        .flatMap(Session::allLeases)
        .filter(lease -> lease.purpose() == purpose)
        .count();
  }

  boolean hasWaitingWriter() {
    return waitingWriters > 0;
  }

  public synchronized long missingBytes(String gpu, long sizeBytes) {
    return pieceTable.missingBytes(gpu, sizeBytes);
  }

  /** Why a piece that the controller admitted does not fit. */
  public synchronized StoreException full(String volume, String gpu, long sizeBytes) {
    return pieceTable
        .backing
        .shortage(gpu, pieceTable.missingBytes(gpu, sizeBytes))
        .orElseGet(() -> pieceTable.full(volume, gpu, sizeBytes));
  }

  public synchronized boolean isSealed(long pieceId) {
    Piece piece = pieceTable.get(pieceId);
    return isOnDisk(pieceId) || (piece != null && piece.sealed && !piece.condemned);
  }

  /** Whether it is sealed, and no copy. */
  public synchronized boolean keeps(long pieceId) {
    Piece piece = pieceTable.get(pieceId);
    return isSealed(pieceId) && (piece == null || !piece.yields());
  }

  /** Makes a reserved piece immutable and ends its lease. Returns whether the volume holds it. */
  public synchronized boolean seal(LeaseId id, long pieceId) {
    Lease lease = leasesOf(id).get(id.number());
    if (lease != null && !lease.pieces().isEmpty()) {
      pieceTable.seal(leased(id, pieceId, true));
    }
    release(id);
    return isSealed(pieceId);
  }

  /** Keeps a client that has sealed a piece a writer, so that it is reported if it falls silent. */
  synchronized void awaitSealAgain(LeaseId id) {
    grant(id, new Lease(Purpose.WRITE, List.of()));
  }

  /** Holds all the pieces or none. One that is condemned but still held can be joined. */
  public synchronized List<Piece> lease(LeaseId id, List<Long> pieceIds, boolean openEnded) {
    touch(id.clientId(), id.local());
    var found = new ArrayList<Piece>();
    for (long pieceId : pieceIds) {
      Piece piece = pieceTable.get(pieceId);
      if (piece == null || !piece.isReadable()) {
        throw evicted();
      }
      found.add(piece);
    }
    grant(id, new Lease(openEnded ? Purpose.OPEN_ENDED_READ : Purpose.READ, found));
    return found;
  }

  public static StoreException evicted() {
    return new StoreException(
        ErrorCode.VERSION_EVICTED, "the version was evicted before it could be read");
  }

  /**
   * Lease numbers are never reused, so one that is here has held since it was granted. Returns
   * whether it is a writer's.
   */
  public synchronized boolean confirm(LeaseId id) {
    Lease lease = leasesOf(id).get(id.number());
    if (lease == null) {
      throw lapsed(ErrorCode.VERSION_EVICTED);
    }
    return lease.purpose() == Purpose.WRITE;
  }

  public synchronized void release(LeaseId id) {
    Session session = touch(id.clientId(), id.local());
    Lease lease = session.leases.remove(id.number());
    if (lease != null) {
      letGo(lease);
    }
    for (Recalled each : List.copyOf(session.recalled)) {
      if (each.number() == id.number()) {
        session.recalled.remove(each);
        letGo(each.lease());
      }
    }
  }

  /** The piece replaces that series' last base. */
  public synchronized void keepBase(String series, long pieceId) {
    pieceTable.bases.name(series, pieceId, clock.read());
  }

  /** A piece of that size in memory, evicted or not. Nothing keeps its pages from being reused. */
  public synchronized Optional<Piece> base(long pieceId, long sizeBytes) {
    return Stream.concat(
            Stream.ofNullable(pieceTable.get(pieceId)),
            Stream.ofNullable(pieceTable.bases.retired(pieceId)))
        .filter(piece -> piece.sealed && piece.sizeBytes() == sizeBytes)
        .findFirst();
  }

  public synchronized Optional<Piece> baseOf(String series, long sizeBytes) {
    return pieceTable.bases.idOf(series).flatMap(id -> base(id, sizeBytes));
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
        pieceTable.freeIfUnwanted(piece);
      }
    }
  }

  private Piece leased(LeaseId id, long pieceId, boolean write) {
    Lease lease = leasesOf(id).get(id.number());
    if (lease != null
        && lease.purpose() != Purpose.FETCH
        && (lease.purpose() == Purpose.WRITE) == write) {
      for (Piece piece : lease.pieces()) {
        if (piece.id() == pieceId) {
          return piece;
        }
      }
    }
    throw lapsed(write ? ErrorCode.PUT_ABORTED : ErrorCode.VERSION_EVICTED);
  }

  private static StoreException lapsed(ErrorCode code) {
    return new StoreException(code, "the client's lease on the volume has lapsed, or was ended");
  }

  /** Carries out the controller's orders, of which {@code through} is the last. */
  public synchronized void obey(List<Long> free, long through) {
    free.forEach(this::condemn);
    lastOrder = Math.max(lastOrder, through);
    notifyAll();
  }

  public synchronized void condemn(long pieceId) {
    arrivals.noteFreed(pieceId);
    pieceTable.condemn(pieceId);
  }

  /**
   * Lets orders that are on their way arrive, so that their pages are reused and none are added.
   */
  public synchronized void awaitOrder(long order, Duration wait) {
    await(() -> lastOrder >= order, wait);
  }

  /** All that it {@link #keeps}. */
  public synchronized List<Long> pieceIds() {
    return Stream.concat(
            pieceTable.all().stream().map(Piece::id), pieceTable.backing.filed().stream())
        .distinct()
        .filter(this::keeps)
        .toList();
  }

  /** Replaces an earlier lease of that id. */
  void grant(LeaseId id, Lease lease) {
    Session session = touch(id.clientId(), id.local());
    if (!session.isHolding()) {
      session.holdingSinceNanos = session.seenNanos;
    }
    Lease earlier = session.leases.put(id.number(), lease);
    for (Piece piece : lease.pieces()) {
      piece.count(lease.purpose(), 1);
      pieceTable.markUsed(piece);
    }
    if (earlier != null) {
      letGo(earlier);
    }
  }

  void letGo(Lease lease) {
    for (Piece piece : lease.pieces()) {
      piece.count(lease.purpose(), -1);
      pieceTable.freeIfUnwanted(piece);
    }
  }

  void await(BooleanSupplier condition, Duration wait) {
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
