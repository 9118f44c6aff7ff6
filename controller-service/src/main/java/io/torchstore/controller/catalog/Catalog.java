package io.torchstore.controller.catalog;

import com.google.common.collect.Lists;
import com.google.common.primitives.Longs;
import com.google.protobuf.ByteString;
import io.torchstore.controller.placement.Pool;
import io.torchstore.protocol.StoreException;
import io.torchstore.protocol.layout.BlobId;
import io.torchstore.wire.ErrorCode;
import java.util.ArrayList;
import java.util.BitSet;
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
  final Blobs blobs = new Blobs();
  final Volumes volumes = new Volumes();
  final RetryCache retryCache;
  final Pieces pieces;
  final Versions versions;
  final Queues queues;
  final Moves moves;
  final Puts puts;
  private final SmallPuts smallPuts;
  private final Interruptions interruptions;
  private final VolumeLifecycle lifecycle;
  private int format = 1;
  private String storeId = "";
  private Settings settings = Settings.BEFORE_START;
  long nowMillis;

  public Catalog(Changes changes) {
    retryCache = new RetryCache(blobs, changes);
    pieces = new Pieces(blobs, volumes, changes);
    versions = new Versions(pieces, new Durability(volumes, pieces), changes);
    moves = new Moves(volumes, pieces, versions, changes);
    queues = new Queues(volumes, pieces, versions, changes);
    puts = new Puts(blobs, volumes, pieces, versions, queues, moves, retryCache, changes);
    smallPuts = new SmallPuts(blobs, volumes, pieces, puts, retryCache);
    interruptions = new Interruptions(puts, pieces);
    lifecycle = new VolumeLifecycle(volumes, pieces, moves, puts, interruptions);
  }

  public Outcome apply(Command command, long timeMillis) {
    nowMillis = Math.max(nowMillis, timeMillis);
    blobs.trim(nowMillis);
    versions.expire(nowMillis);
    if (command instanceof Command.Start) {
      queues.renewAll(nowMillis);
    }
    queues.expire(nowMillis);
    interruptions.dropIdleSince(nowMillis - settings.openTimeoutMillis());
    try {
      return decide(command);
    } catch (StoreException refusal) {
      return new Outcome.Refused(refusal);
    } finally {
      if (moves.endPauses(nowMillis)) {
        puts.replicateAll(nowMillis);
      }
      moves.advance();
      lifecycle.advance(settings, nowMillis);
    }
  }

  private Outcome decide(Command command) {
    switch (command) {
      case Command.Open open -> {
        if (open.durable() && !settings.keepsLog()) {
          throw StoreException.invalid("a durable put needs a store that has a --data-dir");
        }
        open.blobs().forEach(blobs::addWhole);
        return puts.open(open, blobs.layout(open.layout()), nowMillis);
      }
      case Command.Seal seal -> {
        return puts.seal(seal, nowMillis);
      }
      case Command.Store store -> {
        return smallPuts.store(store, nowMillis);
      }
      case Command.Take take -> {
        boolean hasEnded = retryCache.requests.get(take.id()) != null;
        return hasEnded ? new Outcome.Taken(List.of()) : queues.take(take, nowMillis);
      }
      case Command.UpdateTake update -> {
        switch (update.action()) {
          case ACKNOWLEDGE -> once(update.id(), () -> queues.acknowledge(update.id()));
          case RELEASE -> once(update.id(), () -> queues.release(update.id()));
          default -> queues.renew(update.id(), nowMillis);
        }
      }
      case Command.Start start -> {
        start(start);
        // While no controller ran, no volume could have come back.
        volumes.awaySinceMillis.replaceAll((_, _) -> nowMillis);
        moves.lookAgain();
        puts.replicateAll(nowMillis);
      }
      case Command.Tick _ -> {}
      case Command.Register it -> {
        lifecycle.register(it.volume(), it.holding(), nowMillis);
        markWritten(it.volume().id(), it.volume().incarnation(), it.written());
      }
      case Command.Written it -> markWritten(it.volume(), it.incarnation(), it.pieces());
      case Command.Away away -> lifecycle.markAway(away.volume(), away.incarnation(), nowMillis);
      case Command.Lose lose -> lifecycle.lose(lose, nowMillis);
      case Command.Drain it ->
          once(it.requestId(), () -> lifecycle.drain(it.volume(), it.draining(), nowMillis));
      case Command.Adopted report -> {
        if (moves.finish(report, nowMillis)) {
          puts.moved(report, nowMillis);
          pieces.keyOf(report.piece()).ifPresent(versions::reconsider);
        }
      }
      case Command.AddChunk chunk -> blobs.add(chunk);
      case Command.Abandon abandon -> puts.abandon(abandon.put(), abandon.instance(), nowMillis);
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

  void start(Command.Start start) {
    storeId = storeId.isEmpty() ? start.storeId() : storeId;
    settings = start.settings();
    format = Math.max(format, start.format());
    versions.keep(settings.keepVersions(), heedsDisks());
    pieces.replicate(settings.replication());
    puts.hasSlots = format >= 3;
  }

  private void markWritten(String volume, long incarnation, List<Long> written) {
    if (volumes.isRegistered(volume, incarnation)) {
      written.stream()
          .flatMap(piece -> pieces.markWritten(volume, piece).stream())
          .distinct()
          .toList()
          .forEach(versions::reconsider);
    }
  }

  private void clientGone(String clientId) {
    interruptions.clientGone(clientId);
    queues.clientGone(clientId);
    Predicate<Offer> its = offer -> offer.clientId().equals(clientId);
    interruptions.dropOffered(Optional.empty(), its, "a rank died while its tensors were on offer");
    versions.retract(Optional.empty(), its);
  }

  private void retract(Command.Retract retract) {
    Predicate<Offer> its = offer -> offer.isBy(retract.writer(), retract.incarnation());
    interruptions.dropOffered(Optional.of(retract.key()), its, "a rank retracted its offer");
    versions.retract(Optional.of(retract.key()), its);
  }

  /** It is memory that is short, and the volume can take what is on disk out of that itself. */
  private void makeRoom(Pool pool, long bytes) {
    versions
        .evictable(pool, Optional.empty(), bytes, Durability.Need.BEING_WRITTEN)
        .forEach(versions::evict);
  }

  private void delete(Command.Delete delete) {
    for (KeyName key : delete.keys()) {
      if (!delete.missingOk() && versions.of(key).isEmpty()) {
        throw puts.missing(key);
      }
    }
    for (KeyName key : delete.keys()) {
      interruptions.dropAll(key);
      puts.fence.deleted(key);
      queues.byKey.remove(key);
      versions.of(key).forEach(version -> versions.remove(version, CatalogStats.Removal.DELETED));
    }
  }

  private void once(String requestId, Runnable change) {
    if (retryCache.requests.get(requestId) == null) {
      change.run();
      retryCache.requests.put(requestId, new Outcome.Done());
    }
  }

  /** When a Tick would next change something, or {@link Long#MAX_VALUE}. */
  public long nextDeadlineMillis() {
    long idleSince = interruptions.idleSinceMillis();
    return Longs.min(
        versions.nextExpiryMillis(),
        queues.nextDueMillis(),
        moves.nextDeadlineMillis(nowMillis),
        lifecycle.nextDeadlineMillis(settings),
        idleSince == Version.NEVER ? Version.NEVER : idleSince + settings.openTimeoutMillis());
  }

  /** It looks at no key. */
  public CatalogStats stats() {
    int away = volumes.awaySinceMillis.size();
    return versions.stats(puts.openCount(), volumes.specs.size() - away, away);
  }

  /** That by which it reads and decides commands, and is saved. It only rises. */
  public int format() {
    return format;
  }

  /** Whether it takes note of what volumes have on disk. */
  public boolean heedsDisks() {
    return format >= 2;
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

  /** Refuses a reader of a queue's key. */
  public void checkIsNoQueue(KeyName key) {
    if (versions.isQueue(key)) {
      throw Queues.isAQueue();
    }
  }

  public void checkIsNoValue(KeyName key) {
    queues.checkIsNoValue(key);
  }

  public boolean isQueue(KeyName key) {
    return versions.isQueue(key);
  }

  public QueueStats queue(KeyName key) {
    return Optional.ofNullable(queues.byKey.get(key)).map(Queue::stats).orElse(QueueStats.EMPTY);
  }

  /** Those that have an item. */
  public List<KeyName> queues() {
    return List.copyOf(queues.byKey.keySet());
  }

  /** Whether that take would find something. */
  public boolean hasItemsFor(String take, KeyName key) {
    queues.checkIsNoValue(key);
    return queues.takes.containsKey(take) || queues.isReady(key);
  }

  /** Those whose takers released them, died or fell silent. */
  public long itemsReturned() {
    return queues.itemsReturned;
  }

  public long itemsLost() {
    return queues.itemsLost;
  }

  public Optional<Version> newest(KeyName key) {
    return versions.newest(key);
  }

  /** What readers get while the key's newest version is lost: the newest that is not. */
  public Optional<Version> survivor(KeyName key) {
    return versions.survivor(key);
  }

  /** The start that a new process would join, if that has not put since the process began. */
  public Optional<Forming> forming(KeyName key, Writer writer, String instance, long beganMillis) {
    return puts.runs
        .latest(key, writer.run())
        .filter(run -> run.hasRoomFor(writer) && run.lastPutMillis < beganMillis)
        .filter(_ -> puts.runs.find(key, writer, instance).isEmpty())
        .map(run ->
            new Forming(
                run.firstInstance,
                run.ranks.values().stream().map(Run.Rank::instance).toList(),
                run.lastPutMillis));
  }

  /** Whether the start that the process belongs to lacks a rank, and can still get it. */
  public boolean awaitsRanks(KeyName key, Writer writer, String instance) {
    return puts.runs
        .find(key, writer, instance)
        .filter(run -> run.awaitsRanks() && run.fate != Run.Fate.RESTARTED)
        .isPresent();
  }

  /** Those of the piece's boxes that no other rank claims, by what the run last put. */
  public BitSet exclusiveBoxes(KeyName key, Writer writer, Piece piece) {
    var boxes = new BitSet();
    puts.runs
        .latest(key, writer.run())
        .map(run -> run.exclusiveBoxes.get(piece.layout().id()))
        .ifPresent(boxes::or);
    boxes.andNot(piece.skipped());
    return boxes;
  }

  /** Whether it would be news that the volume has the piece on disk. */
  public boolean isUnwritten(long piece, String volume) {
    return heedsDisks() && pieces.unwrittenOn(volume, piece).isPresent();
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
    return List.copyOf(volumes.specs.values());
  }

  public VolumeSpec volume(String id) {
    return volumes.spec(id);
  }

  /** Whether the controller has lost touch with the volume. */
  public boolean isAway(String volume) {
    return volumes.isAway(volume);
  }

  /** Whether that incarnation is the volume's latest, and is not away. */
  public boolean isPresent(String volume, long incarnation) {
    return volumes.isRegistered(volume, incarnation) && !volumes.isAway(volume);
  }

  public boolean hasVolume(String id) {
    return volumes.has(id);
  }

  public boolean isDraining(String volume) {
    return volumes.draining.contains(volume);
  }

  /** Why its drain cannot go on, or nothing. */
  public String drainObstacle(String volume) {
    return isDraining(volume) && pieceCount(volume) > 0
        ? moves.obstacles.getOrDefault(volume, "")
        : "";
  }

  public int pieceCount(String volume) {
    return pieces.idsOn(volume).size();
  }

  /** Whether the volume keeps that piece, or is to. */
  public boolean belongsOn(long piece, String volume) {
    return pieces.idsOn(volume).contains(piece);
  }

  public List<Move> movesTo(String volume) {
    var found = new ArrayList<Move>();
    for (Piece piece : pieces.anyMoving() ? pieces.on(volume) : List.<Piece>of()) {
      pieces
          .homeOn(volume, piece)
          .filter(home -> home.is(Home.Stage.MOVING))
          .ifPresent(home -> found.add(new Move(home.move(), piece, home.pool())));
    }
    return found;
  }

  public Settings settings() {
    return settings;
  }

  /** How the put has ended, if it has. */
  public Optional<Outcome> outcome(String putId) {
    return puts.outcome(putId);
  }

  public List<String> spaces(int limit) {
    return versions.spaces(limit);
  }

  public long freeBytes(Pool pool) {
    return volumes.freeBytes(pool);
  }

  public long lastOrder(String volume) {
    return volumes.lastOrders.getOrDefault(volume, 0L);
  }

  public boolean hasPiece(long id) {
    return piece(id).isPresent();
  }

  public Optional<Piece> piece(long id) {
    return pieces.find(id);
  }

  /** Whether there has been such a piece, and is no longer. A stale catalog errs towards no. */
  public boolean isFreed(long piece) {
    return piece <= pieces.lastId && !hasPiece(piece);
  }

  /** Where it can be read: none if it is lost or gone. An offer's pool names its writer. */
  public List<Pool> homesOf(Piece piece) {
    return piece.offer().isPresent()
        ? List.of(piece.pool())
        : Lists.transform(pieces.held(piece), Home::pool);
  }

  /** Whether no volume keeps it any more. Some may have copies. */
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
