package io.torchstore.controller.catalog;

import com.google.common.collect.ImmutableSortedMap;
import com.google.common.primitives.Ints;
import com.google.common.primitives.Longs;
import com.google.protobuf.ByteString;
import io.torchstore.protocol.StoreException;
import io.torchstore.protocol.layout.BlobId;
import io.torchstore.protocol.layout.Box;
import io.torchstore.wire.Done;
import io.torchstore.wire.Key;
import io.torchstore.wire.LayoutProto;
import io.torchstore.wire.log.SnapshotProto;
import io.torchstore.wire.log.SnapshotProto.CachedReply;
import io.torchstore.wire.log.SnapshotProto.CommittedVersion;
import io.torchstore.wire.log.SnapshotProto.DroppedSeries;
import io.torchstore.wire.log.SnapshotProto.ItemRange;
import io.torchstore.wire.log.SnapshotProto.KeyRuns;
import io.torchstore.wire.log.SnapshotProto.OpenTake;
import io.torchstore.wire.log.SnapshotProto.Part;
import io.torchstore.wire.log.SnapshotProto.PutSeries;
import io.torchstore.wire.log.SnapshotProto.QueuedBatch;
import io.torchstore.wire.log.SnapshotProto.StoredPiece;
import io.torchstore.wire.log.SnapshotProto.Summary;
import io.torchstore.wire.log.SnapshotProto.Unfinished;
import java.util.BitSet;
import java.util.Collection;
import java.util.Comparator;
import java.util.List;
import java.util.Optional;
import java.util.stream.IntStream;

/** Words what a catalog holds as the parts of snapshot.proto. */
final class SnapshotParts {
  static final Comparator<BlobId> BY_HASH =
      Comparator.comparing(BlobId::hash, ByteString.unsignedLexicographicalComparator());

  private SnapshotParts() {}

  static Part summary(Catalog catalog) {
    Volumes volumes = catalog.volumes;
    Moves moves = catalog.moves;
    var summary =
        Summary.newBuilder()
            .setStart(Records.start(catalog.storeId(), catalog.settings()))
            .setFormat(catalog.format())
            .setNowMillis(catalog.nowMillis)
            .setLastVersion(catalog.puts.lastNumber)
            .setLastPiece(catalog.pieces.lastId)
            .setLastMove(moves.lastMove)
            .putAllLastOrders(volumes.lastOrders)
            .putAllObstacles(moves.obstacles)
            .putAllPausedUntilMillis(moves.pausedUntilMillis)
            .putAllShunnedUntilMillis(moves.shunnedUntilMillis)
            .setLastTended(moves.lastTended)
            .setUnseen(moves.unseen)
            .setItemsReturned(catalog.queues.itemsReturned)
            .setItemsLost(catalog.queues.itemsLost);
    catalog.versions.removals.forEach((cause, count) -> summary.putRemovals(cause.name(), count));
    volumes.specs.forEach((id, spec) -> {
      var volume =
          summary
              .addVolumesBuilder()
              .setInfo(Records.info(spec))
              .setAbsent(volumes.absent.contains(id))
              .setDraining(volumes.draining.contains(id));
      Optional.ofNullable(volumes.awaySinceMillis.get(id)).ifPresent(volume::setAwaySinceMillis);
    });
    volumes.retired.forEach(
        (id, incarnation) -> summary.addRetiredBuilder().setId(id).setIncarnation(incarnation));
    return Part.newBuilder().setSummary(summary).build();
  }

  /** The bytes are shared, and not copied. */
  static SnapshotProto.Blob blob(BlobId id, Blobs.Blob blob) {
    return SnapshotProto.Blob.newBuilder()
        .setHash(id.hash())
        .setData(blob.bytes)
        .setWhole(blob.whole)
        .setUsers(blob.users)
        .setIdleSinceMillis(blob.idleSinceMillis)
        .build();
  }

  /** {@code homes} has those of each piece. */
  static Part version(Version version, long newest, List<List<Home>> homes) {
    var stored =
        CommittedVersion.newBuilder()
            .setKey(key(version.key()))
            .setNumber(version.number())
            .setNewest(newest)
            .setRun(version.run())
            .setMetadata(version.metadata())
            .setPinned(version.pinned());
    version.step().ifPresent(stored::setStep);
    if (version.expiresAtMillis() != Version.NEVER) {
      stored.setExpiresAtMillis(version.expiresAtMillis());
    }
    for (int i = 0; i < homes.size(); i++) {
      stored.addPieces(piece(version.pieces().get(i), homes.get(i)));
    }
    return Part.newBuilder().setVersion(stored).build();
  }

  private static StoredPiece.Builder piece(Piece piece, List<Home> homes) {
    var stored =
        StoredPiece.newBuilder()
            .setId(piece.id())
            .setLayout(piece.layout().id().hash())
            .setSkipped(bits(piece.skipped()))
            .setPieceBytes(piece.size().pieceBytes())
            .setDataBytes(piece.size().dataBytes())
            .setVolume(piece.pool().volume())
            .setGpu(piece.pool().gpu())
            .setDurable(piece.durable())
            .setPacked(piece.packed());
    piece
        .offer()
        .ifPresent(offer ->
            stored
                .getOfferBuilder()
                .setWriter(Records.info(offer.writer()).setOffer(offer.handle()))
                .setGuardedHandle(offer.guardedHandle())
                .setClientId(offer.clientId()));
    for (Home home : homes) {
      stored.addHomes(
          StoredPiece.Home.newBuilder()
              .setVolume(home.volume())
              .setGpu(home.pool().gpu())
              .setStage(StoredPiece.Home.Stage.valueOf(home.stage().name()))
              .setMove(home.move())
              .setFrom(home.from())
              .setWritten(home.written()));
    }
    return stored;
  }

  static Part unfinished(OpenVersion version, Pieces pieces) {
    var stored =
        Unfinished.newBuilder()
            .setNumber(version.number)
            .setSeries(series(version.series))
            .setTouchedMillis(version.touchedMillis)
            .setOvertaken(version.overtaken);
    if (version.items != null) {
      stored
          .getItemsBuilder()
          .addAllSizes(version.items.sizes().asList())
          .setMaxItems(version.items.maxItems())
          .setMaxBytes(version.items.maxBytes());
    }
    for (var indexed : version.byIndex().entrySet()) {
      OpenVersion.Slot slot = indexed.getValue();
      stored
          .addSlotsBuilder()
          .setRank(slot.put().writer().rank())
          .setPutId(slot.put().id())
          .setFollows(slot.put().follows())
          .setMore(slot.put().more())
          .setClientId(slot.clientId())
          .setMetadata(slot.metadata())
          .setTtlMillis(slot.ttlMillis())
          .setPiece(piece(slot.piece(), pieces.homes(slot.piece())))
          .setProgress(Unfinished.Slot.Progress.valueOf(slot.progress().name()))
          .setSetbacks(slot.setbacks())
          .setOmitted(bits(version.agreement.omitted.getOrDefault(indexed.getKey(), new BitSet())));
    }
    version.agreement.samples.forEach((sampled, checksum) ->
        stored
            .addChecksumsBuilder()
            .setEntry(sampled.entry())
            .setBox(box(sampled.box()))
            .setRank(checksum.rank())
            .setValue(checksum.value()));
    version.agreement.tables.forEach((shape, table) -> {
      var each = stored.addTablesBuilder().addAllShape(shape).addAllEntries(table.rows.keySet());
      table.columns.forEach((box, column) ->
          each.addColumnsBuilder()
              .setBox(box(box))
              .addAllValues(Longs.asList(column.values))
              .addAllRanks(Ints.asList(column.ranks)));
    });
    return Part.newBuilder().setOpen(stored).build();
  }

  private static LayoutProto.Box.Builder box(Box box) {
    return LayoutProto.Box.newBuilder().addAllOffsets(box.offsets()).addAllSizes(box.sizes());
  }

  static Part dropped(Series series, List<DroppedVersions.Dropped> versions) {
    var stored = DroppedSeries.newBuilder().setSeries(series(series));
    for (DroppedVersions.Dropped version : versions) {
      stored
          .addVersionsBuilder()
          .setNumber(version.number())
          .setReason(version.reason())
          .setMet(bits(version.met()))
          .setSomeSucceeded(version.someSucceeded());
    }
    return Part.newBuilder().setDropped(stored).build();
  }

  static Part request(String id) {
    return cached(id, CachedReply.newBuilder().setRequestDone(Done.getDefaultInstance()));
  }

  static Part put(String id, Outcome outcome) {
    var cached = CachedReply.newBuilder();
    switch (outcome) {
      case Outcome.Refused(StoreException reason) ->
          cached
              .getPutRefusedBuilder()
              .setMessage(reason.getMessage())
              .setFailure(reason.toFailure());
      case Outcome.Opened(long version, Piece offered) ->
          cached.getOfferedBuilder().setVersion(version).setPiece(piece(offered, List.of()));
      case Outcome.Stored stored ->
          cached
              .getStoredBuilder()
              .setNumber(stored.number())
              .setCount(stored.count())
              .setFirstVersion(stored.firstVersion())
              .setFirstPiece(stored.firstPiece());
      default -> cached.setPutDone(Done.getDefaultInstance());
    }
    return cached(id, cached);
  }

  private static Part cached(String id, CachedReply.Builder cached) {
    return Part.newBuilder().setCachedReply(cached.setId(id)).build();
  }

  static Part batch(KeyName key, Queue.Batch batch, Collection<Queue.Range> ready) {
    var stored =
        QueuedBatch.newBuilder()
            .setKey(key(key))
            .setVersion(batch.version())
            .setPutMillis(batch.putMillis())
            .setLeft(batch.left());
    IntStream.range(0, batch.ends().length()).mapToLong(batch::sizeBytes).forEach(stored::addSizes);
    ready.forEach(range -> stored.addReady(range(range)));
    return Part.newBuilder().setBatch(stored).build();
  }

  static Part take(String id, Queues.Take take) {
    var stored =
        OpenTake.newBuilder()
            .setId(id)
            .setKey(key(take.key()))
            .setClientId(take.clientId())
            .setDueMillis(take.dueMillis());
    take.ranges().forEach(range -> stored.addRanges(range(range)));
    return Part.newBuilder().setTake(stored).build();
  }

  private static ItemRange.Builder range(Queue.Range range) {
    return ItemRange.newBuilder()
        .setVersion(range.version())
        .setFrom(range.from())
        .setTo(range.to());
  }

  static Part runs(KeyName key, List<Run> runs) {
    var stored = KeyRuns.newBuilder().setKey(key(key));
    for (Run run : runs) {
      KeyRuns.Run.Builder each =
          stored
              .addRunsBuilder()
              .setName(run.name)
              .setFirstInstance(run.firstInstance)
              .setSize(run.size)
              .setFate(KeyRuns.Run.Fate.valueOf(run.fate.name()))
              .setBeganMillis(run.beganMillis)
              .setFirstPutMillis(run.firstPutMillis)
              .setLastPutMillis(run.lastPutMillis);
      if (run.rollbackStep != Long.MIN_VALUE) {
        each.setRollbackStep(run.rollbackStep);
      }
      run.ranks.forEach((place, rank) -> {
        KeyRuns.Rank.Builder member =
            each.addRanksBuilder()
                .setRank(place)
                .setInstance(rank.instance())
                .setAfresh(rank.afresh())
                .setCourse(KeyRuns.Rank.Course.valueOf(rank.course().name()));
        rank.step().ifPresent(member::setStep);
      });
      ImmutableSortedMap.copyOf(run.exclusiveBoxes, BY_HASH)
          .forEach(
              (id, boxes) -> each.addExclusiveBuilder().setLayout(id.hash()).setBoxes(bits(boxes)));
    }
    return Part.newBuilder().setRuns(stored).build();
  }

  private static PutSeries.Builder series(Series series) {
    var stored =
        PutSeries.newBuilder()
            .setKey(key(series.key()))
            .setRun(series.run())
            .setSize(series.size());
    series.step().ifPresent(stored::setStep);
    return stored;
  }

  private static Key.Builder key(KeyName key) {
    return Key.newBuilder().setSpace(key.space()).setName(key.name());
  }

  private static ByteString bits(BitSet bits) {
    return ByteString.copyFrom(bits.toByteArray());
  }
}
