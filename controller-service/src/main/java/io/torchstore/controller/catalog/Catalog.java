package io.torchstore.controller.catalog;

import com.google.protobuf.ByteString;
import io.torchstore.controller.placement.Pool;
import io.torchstore.protocol.StoreException;
import io.torchstore.protocol.layout.BlobId;
import io.torchstore.wire.ErrorCode;
import java.util.List;
import java.util.Optional;
import java.util.OptionalLong;
import java.util.function.Predicate;

/**
 * The store's state, as a deterministic state machine: only {@link #apply} changes it, and it has
 * no clock but the time that each command carries. It is not thread-safe. What it returns is
 * immutable.
 */
public final class Catalog {
  private static final int RECEIPTS = 100_000;

  private final Blobs blobs = new Blobs();
  private final Recent<String, Outcome> receipts = new Recent<>(RECEIPTS);
  private final Pieces pieces;
  private final Versions versions;
  private final Puts puts;
  private final Drains drains;
  private String storeId = "";
  private long openTimeoutMillis;
  private long nowMillis;

  public Catalog(Changes changes) {
    pieces = new Pieces(blobs, changes);
    versions = new Versions(pieces, changes);
    puts = new Puts(pieces, versions, changes);
    drains = new Drains(pieces, versions, puts, changes);
  }

  public Outcome apply(Command command, long timeMillis) {
    nowMillis = Math.max(nowMillis, timeMillis);
    blobs.trim(nowMillis);
    versions.expire(nowMillis);
    puts.dropIdleSince(nowMillis - openTimeoutMillis);
    try {
      // What has just expired must not be moved by a report that comes too late.
      drains.advance(nowMillis);
      return decide(command);
    } catch (StoreException refusal) {
      return new Outcome.Refused(refusal);
    } finally {
      drains.advance(nowMillis);
    }
  }

  private Outcome decide(Command command) {
    switch (command) {
      case Command.Open open -> {
        open.blobs().forEach(blobs::addWhole);
        return puts.open(open, blobs.layout(open.layout()), nowMillis);
      }
      case Command.Seal seal -> {
        return puts.seal(seal, nowMillis);
      }
      case Command.Start start -> start(start);
      case Command.Tick _ -> {}
      case Command.Register register -> register(register.volume());
      case Command.Away away -> pieces.markAway(away.volume(), away.incarnation());
      case Command.Drain drain ->
          once(drain.requestId(), () -> drains.set(drain.volume(), drain.draining()));
      case Command.Adopted report -> drains.finish(report, nowMillis);
      case Command.AddChunk chunk -> blobs.add(chunk);
      case Command.Abandon abandon -> puts.abandon(abandon.put());
      case Command.ClientGone gone -> clientGone(gone.clientId());
      case Command.Retract retract -> once(retract.requestId(), () -> retract(retract));
      case Command.MakeRoom room -> makeRoom(room.pool(), room.sizeBytes());
      case Command.Delete delete -> once(delete.requestId(), () -> delete(delete));
      case Command.Pin pin ->
          once(
              pin.requestId(),
              () -> versions.pin(versions.numbered(pin.key(), pin.version()), pin.pinned()));
    }
    return new Outcome.Done();
  }

  private void start(Command.Start start) {
    storeId = storeId.isEmpty() ? start.storeId() : storeId;
    openTimeoutMillis = start.openTimeoutMillis();
    versions.keep(start.keepVersions());
  }

  private void register(VolumeSpec volume) {
    if (pieces.register(volume)) {
      puts.dropLost(volume.id());
    }
  }

  private void clientGone(String clientId) {
    puts.clientGone(clientId);
    Predicate<Offer> its = offer -> offer.clientId().equals(clientId);
    puts.dropOffered(Optional.empty(), its, "a rank died while its tensors were on offer");
    versions.retract(Optional.empty(), its);
  }

  private void retract(Command.Retract retract) {
    Predicate<Offer> its = offer -> offer.isBy(retract.writer(), retract.incarnation());
    puts.dropOffered(Optional.of(retract.key()), its, "a rank retracted its offer");
    versions.retract(Optional.of(retract.key()), its);
  }

  private void makeRoom(Pool pool, long bytes) {
    versions
        .evictable(pool, Optional.empty(), bytes)
        .forEach(victim -> versions.remove(victim, Census.Removal.SPACE));
  }

  private void delete(Command.Delete delete) {
    for (KeyName key : delete.keys()) {
      if (!delete.missingOk() && versions.of(key).isEmpty()) {
        throw puts.missing(key);
      }
    }
    for (KeyName key : delete.keys()) {
      puts.dropAll(key);
      versions.of(key).forEach(version -> versions.remove(version, Census.Removal.DELETED));
    }
  }

  private void once(String requestId, Runnable change) {
    if (receipts.get(requestId) == null) {
      change.run();
      receipts.put(requestId, new Outcome.Done());
    }
  }

  /** When a Tick would next change something, or {@link Long#MAX_VALUE}. */
  public long nextDeadlineMillis() {
    long idleSince = puts.idleSinceMillis();
    return Math.min(
        Math.min(versions.nextExpiryMillis(), drains.nextRetryMillis()),
        idleSince == Version.NEVER ? Version.NEVER : idleSince + openTimeoutMillis);
  }

  /** It looks at no key. */
  public Census census() {
    int away = (int) pieces.volumes().stream().map(VolumeSpec::id).filter(pieces::isAway).count();
    return versions.census(puts.openCount(), pieces.volumes().size() - away, away);
  }

  public String storeId() {
    return storeId;
  }

  /** Refuses a caller that knew another store at this address. */
  public void checkStoreId(String known) {
    if (!known.isEmpty() && !known.equals(storeId)) {
      throw new StoreException(
          ErrorCode.STORE_REPLACED,
          "the store was replaced by a new one, which numbers its versions afresh");
    }
  }

  /** That version, or the newest. */
  public Version locate(KeyName key, OptionalLong number) {
    return number.isPresent()
        ? versions.numbered(key, number.getAsLong())
        : versions.newest(key).orElseThrow(() -> puts.missing(key));
  }

  public Optional<Version> newest(KeyName key) {
    return versions.newest(key);
  }

  /** Oldest first. */
  public List<Version> versions(KeyName key) {
    return versions.of(key);
  }

  public List<String> keys(
      String space, Optional<String> prefix, Optional<String> after, int limit) {
    return versions.names(space, prefix, after, limit);
  }

  public List<VolumeSpec> volumes() {
    return List.copyOf(pieces.volumes());
  }

  public VolumeSpec volume(String id) {
    return pieces.volume(id);
  }

  /** Whether the controller has lost touch with the volume. */
  public boolean isAway(String volume) {
    return pieces.isAway(volume);
  }

  /** Whether that incarnation is the volume's latest, and is not away. */
  public boolean isPresent(String volume, long incarnation) {
    return pieces.isRegistered(volume, incarnation) && !pieces.isAway(volume);
  }

  public boolean hasVolume(String id) {
    return pieces.hasVolume(id);
  }

  public boolean isDraining(String volume) {
    return pieces.draining().contains(volume);
  }

  /** Why its drain cannot go on, or nothing. */
  public String drainObstacle(String volume) {
    return drains.obstacle(volume);
  }

  public int pieceCount(String volume) {
    return pieces.keptBy(volume).size();
  }

  /** Whether the volume keeps that piece, or is to. */
  public boolean belongsOn(long piece, String volume) {
    return pieces.keptBy(volume).contains(piece) || drains.isMovingTo(piece, volume);
  }

  public List<Move> movesTo(String volume) {
    return drains.moves().stream().filter(move -> move.to().volume().equals(volume)).toList();
  }

  public int keepVersions() {
    return versions.keep();
  }

  public int keyCount() {
    return versions.keyCount();
  }

  public int openVersions() {
    return puts.openVersions();
  }

  public List<String> spaces(int limit) {
    return versions.spaces(limit);
  }

  public long freeBytes(Pool pool) {
    return pieces.freeBytes(pool);
  }

  public long lastOrder(String volume) {
    return pieces.lastOrder(volume);
  }

  public boolean hasPiece(long id) {
    return piece(id).isPresent();
  }

  public Optional<Piece> piece(long id) {
    return pieces.find(id);
  }

  /** Where it is kept. Empty if it is lost, or gone. */
  public Optional<Pool> homeOf(Piece piece) {
    return pieces.homeOf(piece);
  }

  /** Whether the volume that kept it has restarted. Others may have copies. */
  public boolean isLost(Piece piece) {
    return pieces.isLost(piece);
  }

  public ByteString blob(BlobId id) {
    return blobs.bytes(id);
  }

  public long blobBytesHeld(BlobId id) {
    return blobs.heldBytes(id);
  }
}
