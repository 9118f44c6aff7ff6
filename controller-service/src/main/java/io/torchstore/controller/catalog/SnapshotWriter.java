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
import io.torchstore.wire.log.SnapshotProto.KeyRuns;
import io.torchstore.wire.log.SnapshotProto.Part;
import io.torchstore.wire.log.SnapshotProto.PutSeries;
import io.torchstore.wire.log.SnapshotProto.StoredPiece;
import io.torchstore.wire.log.SnapshotProto.Summary;
import io.torchstore.wire.log.SnapshotProto.Unfinished;
import java.util.BitSet;
import java.util.Comparator;
import java.util.List;
import java.util.Map;
import java.util.Optional;
import java.util.function.Consumer;

/** Words a catalog as the parts of snapshot.proto. Equal catalogs give equal parts. */
public final class SnapshotWriter {
  private static final Comparator<BlobId> BY_HASH =
      Comparator.comparing(BlobId::hash, ByteString.unsignedLexicographicalComparator());

  private final Catalog catalog;
  private final Consumer<Part> out;

  private SnapshotWriter(Catalog catalog, Consumer<Part> out) {
    this.catalog = catalog;
    this.out = out;
  }

  public static void write(Catalog catalog, Consumer<Part> out) {
    var writer = new SnapshotWriter(catalog, out);
    writer.summary();
    writer.blobs();
    for (Versions.History history : catalog.versions.keys.values()) {
      history.byNumber.values().forEach(version -> writer.version(version, history.newest));
    }
    catalog.puts.open.all().forEach(writer::unfinished);
    catalog.puts.dropped.bySeries.forEach(writer::dropped);
    writer.retryCache();
    catalog.puts.runs.byKey.forEach(writer::runs);
  }

  private void summary() {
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
            .setUnseen(moves.unseen);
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
    out.accept(Part.newBuilder().setSummary(summary).build());
  }

  private void blobs() {
    catalog.blobs.blobs.entrySet().stream()
        .filter(each -> each.getValue().users > 0)
        .sorted(Map.Entry.comparingByKey(BY_HASH))
        .forEach(each -> blob(each.getKey(), each.getValue()));
    catalog.blobs.idle.forEach(this::blob);
  }

  private void blob(BlobId id, Blobs.Blob blob) {
    var stored =
        SnapshotProto.Blob.newBuilder()
            .setHash(id.hash())
            .setData(blob.bytes)
            .setWhole(blob.whole)
            .setUsers(blob.users)
            .setIdleSinceMillis(blob.idleSinceMillis);
    out.accept(Part.newBuilder().setBlob(stored).build());
  }

  private void version(Version version, long newest) {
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
    version.pieces().forEach(piece -> stored.addPieces(piece(piece)));
    out.accept(Part.newBuilder().setVersion(stored).build());
  }

  private StoredPiece.Builder piece(Piece piece) {
    var stored =
        StoredPiece.newBuilder()
            .setId(piece.id())
            .setLayout(piece.layout().id().hash())
            .setSkipped(bits(piece.skipped()))
            .setPieceBytes(piece.size().pieceBytes())
            .setDataBytes(piece.size().dataBytes())
            .setVolume(piece.pool().volume())
            .setGpu(piece.pool().gpu())
            .setDurable(piece.durable());
    piece
        .offer()
        .ifPresent(offer ->
            stored
                .getOfferBuilder()
                .setWriter(Records.info(offer.writer()).setOffer(offer.handle()))
                .setGuardedHandle(offer.guardedHandle())
                .setClientId(offer.clientId()));
    for (Home home : catalog.pieces.homes(piece)) {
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

  private void unfinished(OpenVersion version) {
    var stored =
        Unfinished.newBuilder()
            .setNumber(version.number)
            .setSeries(series(version.series))
            .setTouchedMillis(version.touchedMillis)
            .setOvertaken(version.overtaken);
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
          .setPiece(piece(slot.piece()))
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
    out.accept(Part.newBuilder().setOpen(stored).build());
  }

  private static LayoutProto.Box.Builder box(Box box) {
    return LayoutProto.Box.newBuilder().addAllOffsets(box.offsets()).addAllSizes(box.sizes());
  }

  private void dropped(Series series, List<DroppedVersions.Dropped> versions) {
    var stored = DroppedSeries.newBuilder().setSeries(series(series));
    for (DroppedVersions.Dropped version : versions) {
      stored
          .addVersionsBuilder()
          .setNumber(version.number())
          .setReason(version.reason())
          .setMet(bits(version.met()))
          .setSomeSucceeded(version.someSucceeded());
    }
    out.accept(Part.newBuilder().setDropped(stored).build());
  }

  private void retryCache() {
    Done done = Done.getDefaultInstance();
    catalog.retryCache.requests.forEach(
        (id, _) -> cached(id, CachedReply.newBuilder().setRequestDone(done)));
    catalog.retryCache.puts.forEach((id, outcome) -> {
      var cached = CachedReply.newBuilder().setPutDone(done);
      if (outcome instanceof Outcome.Refused(StoreException reason)) {
        cached
            .getPutRefusedBuilder()
            .setMessage(reason.getMessage())
            .setFailure(reason.toFailure());
      }
      cached(id, cached);
    });
    catalog.retryCache.offers.forEach((id, opened) -> {
      var cached = CachedReply.newBuilder();
      cached.getOfferedBuilder().setVersion(opened.version()).setPiece(piece(opened.piece()));
      cached(id, cached);
    });
  }

  private void cached(String id, CachedReply.Builder cached) {
    out.accept(Part.newBuilder().setCachedReply(cached.setId(id)).build());
  }

  private void runs(KeyName key, List<Run> runs) {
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
    out.accept(Part.newBuilder().setRuns(stored).build());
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
