package io.torchstore.controller.catalog;

import static java.util.Objects.requireNonNull;
import static java.util.stream.Collectors.toUnmodifiableMap;

import com.google.common.collect.Interner;
import com.google.common.collect.Interners;
import com.google.common.primitives.ImmutableLongArray;
import com.google.common.primitives.Ints;
import com.google.common.primitives.Longs;
import com.google.protobuf.ByteString;
import io.torchstore.controller.placement.Pool;
import io.torchstore.protocol.StoreException;
import io.torchstore.protocol.layout.BlobId;
import io.torchstore.protocol.layout.Box;
import io.torchstore.protocol.layout.Layout;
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
import java.util.ArrayList;
import java.util.BitSet;
import java.util.List;
import java.util.Optional;
import java.util.OptionalLong;
import java.util.function.Consumer;

/** Fills an empty catalog from the parts of snapshot.proto. It announces no change. */
public final class SnapshotReader implements Consumer<Part> {
  private final Catalog catalog;
  private final Interner<Pool> pools = Interners.newStrongInterner();
  private final Interner<String> runs = Interners.newStrongInterner();

  public SnapshotReader(Catalog empty) {
    this.catalog = empty;
  }

  @Override
  public void accept(Part part) {
    switch (part.getKindCase()) {
      case SUMMARY -> summary(part.getSummary());
      case BLOB -> blob(part.getBlob());
      case VERSION -> version(part.getVersion());
      case OPEN -> unfinished(part.getOpen());
      case DROPPED -> dropped(part.getDropped());
      case CACHED_REPLY -> cached(part.getCachedReply());
      case RUNS -> runs(part.getRuns());
      case BATCH -> batch(part.getBatch());
      case TAKE -> take(part.getTake());
      case KIND_NOT_SET -> throw new IllegalStateException("a snapshot of a later release");
    }
  }

  private void summary(Summary summary) {
    catalog.start(Records.start(summary.getStart(), summary.getFormat()));
    catalog.nowMillis = summary.getNowMillis();
    catalog.puts.lastNumber = summary.getLastVersion();
    catalog.pieces.lastId = summary.getLastPiece();
    summary
        .getRemovalsMap()
        .forEach((cause, count) ->
            catalog.versions.removals.put(CatalogStats.Removal.valueOf(cause), count));
    Volumes volumes = catalog.volumes;
    for (Summary.Volume volume : summary.getVolumesList()) {
      VolumeSpec spec = Records.volume(volume.getInfo());
      volumes.add(spec);
      if (volume.hasAwaySinceMillis()) {
        volumes.awaySinceMillis.put(spec.id(), volume.getAwaySinceMillis());
      }
      if (volume.getAbsent()) {
        volumes.absent.add(spec.id());
      }
      if (volume.getDraining()) {
        volumes.draining.add(spec.id());
      }
    }
    summary.getRetiredList().forEach(ref -> volumes.retired.put(ref.getId(), ref.getIncarnation()));
    volumes.lastOrders.putAll(summary.getLastOrdersMap());
    Moves moves = catalog.moves;
    moves.lastMove = summary.getLastMove();
    moves.obstacles.putAll(summary.getObstaclesMap());
    moves.pausedUntilMillis.putAll(summary.getPausedUntilMillisMap());
    moves.shunnedUntilMillis.putAll(summary.getShunnedUntilMillisMap());
    moves.lastTended = summary.getLastTended();
    moves.unseen = summary.getUnseen();
    catalog.queues.itemsReturned = summary.getItemsReturned();
    catalog.queues.itemsLost = summary.getItemsLost();
  }

  private void blob(SnapshotProto.Blob stored) {
    var blob = new Blobs.Blob();
    blob.bytes = stored.getData();
    blob.whole = stored.getWhole();
    blob.users = stored.getUsers();
    blob.idleSinceMillis = stored.getIdleSinceMillis();
    catalog.blobs.restore(new BlobId(stored.getHash()), blob);
  }

  private void version(CommittedVersion stored) {
    KeyName key = Records.key(stored.getKey());
    catalog.versions.restore(
        new Version(
            key,
            stored.getNumber(),
            stored.hasStep() ? OptionalLong.of(stored.getStep()) : OptionalLong.empty(),
            runs.intern(stored.getRun()),
            stored.getMetadata(),
            stored.hasExpiresAtMillis() ? stored.getExpiresAtMillis() : Version.NEVER,
            List.copyOf(
                stored.getPiecesList().stream().map(piece -> livePiece(piece, key)).toList()),
            stored.getPinned()),
        stored.getNewest());
  }

  private Piece livePiece(StoredPiece stored, KeyName key) {
    Piece piece = piece(stored);
    catalog.pieces.add(piece, key, stored.getHomesList().stream().map(this::home).toList());
    return piece;
  }

  private Home home(StoredPiece.Home stored) {
    return new Home(
        pools.intern(new Pool(stored.getVolume(), stored.getGpu())),
        Home.Stage.valueOf(stored.getStage().name()),
        stored.getMove(),
        stored.getFrom(),
        stored.getWritten());
  }

  private Piece piece(StoredPiece stored) {
    return new Piece(
        stored.getId(),
        catalog.blobs.layout(new BlobId(stored.getLayout())),
        bits(stored.getSkipped()),
        new Layout.Size(stored.getPieceBytes(), stored.getDataBytes()),
        pools.intern(new Pool(stored.getVolume(), stored.getGpu())),
        stored.getDurable(),
        stored.getPacked(),
        Optional.of(stored.getOffer()).filter(_ -> stored.hasOffer()).map(SnapshotReader::offer));
  }

  private static Offer offer(StoredPiece.Offer stored) {
    return new Offer(
        Records.volume(stored.getWriter()),
        stored.getWriter().getOffer(),
        stored.getGuardedHandle(),
        stored.getClientId());
  }

  private void unfinished(Unfinished stored) {
    Series series = series(stored.getSeries());
    var version = new OpenVersion(stored.getNumber(), series);
    version.overtaken = stored.getOvertaken();
    version.items = stored.hasItems() ? Records.items(stored.getItems()) : null;
    for (Unfinished.Slot slot : stored.getSlotsList()) {
      var writer = new Writer(series.run(), slot.getRank(), series.size());
      var progress = OpenVersion.Progress.valueOf(slot.getProgress().name());
      var put =
          new Put(
              slot.getPutId(),
              series.key(),
              writer,
              series.step(),
              slot.getFollows(),
              slot.getMore());
      int index = version.indexFor(put);
      version.join(
          new OpenVersion.Slot(
              put,
              slot.getClientId(),
              slot.getMetadata(),
              slot.getTtlMillis(),
              progress == OpenVersion.Progress.FAILED
                  ? piece(slot.getPiece())
                  : livePiece(slot.getPiece(), series.key()),
              progress,
              slot.getSetbacks()));
      if (!slot.getOmitted().isEmpty()) {
        version.agreement.omitted.put(index, bits(slot.getOmitted()));
      }
    }
    for (Unfinished.Checksum each : stored.getChecksumsList()) {
      version.agreement.samples.put(
          new Agreement.Sampled(each.getEntry(), box(each.getBox())),
          new Agreement.Checksum(each.getRank(), each.getValue()));
    }
    stored
        .getTablesList()
        .forEach(
            each -> version.agreement.tables.put(List.copyOf(each.getShapeList()), table(each)));
    catalog.puts.restore(version, stored.getTouchedMillis());
  }

  private static Agreement.Table table(Unfinished.Table stored) {
    var table = new Agreement.Table();
    stored.getEntriesList().forEach(entry -> table.rows.put(entry, table.rows.size()));
    for (Unfinished.Table.Column each : stored.getColumnsList()) {
      var column = new Agreement.Column();
      column.values = Longs.toArray(each.getValuesList());
      column.ranks = Ints.toArray(each.getRanksList());
      table.columns.put(box(each.getBox()), column);
    }
    return table;
  }

  private static Box box(LayoutProto.Box stored) {
    return new Box(stored.getOffsetsList(), stored.getSizesList());
  }

  private void dropped(DroppedSeries stored) {
    var versions = new ArrayList<DroppedVersions.Dropped>();
    for (DroppedSeries.Version each : stored.getVersionsList()) {
      versions.add(
          new DroppedVersions.Dropped(
              each.getNumber(), each.getReason(), bits(each.getMet()), each.getSomeSucceeded()));
    }
    catalog.puts.dropped.bySeries.put(series(stored.getSeries()), versions);
  }

  private void cached(CachedReply stored) {
    RetryCache retryCache = catalog.retryCache;
    String id = stored.getId();
    switch (stored.getAnswerCase()) {
      case REQUEST_DONE -> retryCache.requests.put(id, new Outcome.Done());
      case PUT_DONE -> retryCache.puts.put(id, new Outcome.Done());
      case PUT_REFUSED -> retryCache.puts.put(id, refused(stored.getPutRefused()));
      case OFFERED ->
          retryCache.offers.put(
              id,
              new Outcome.Opened(
                  stored.getOffered().getVersion(), piece(stored.getOffered().getPiece())));
      case STORED -> {
        CachedReply.Stored last = stored.getStored();
        retryCache.sessions.put(
            id,
            new Outcome.Stored(
                last.getNumber(), last.getCount(), last.getFirstVersion(), last.getFirstPiece()));
      }
      case ANSWER_NOT_SET -> throw new IllegalStateException("a snapshot of a later release");
    }
  }

  private void runs(KeyRuns stored) {
    var all = new ArrayList<Run>();
    for (KeyRuns.Run each : stored.getRunsList()) {
      var run =
          new Run(
              runs.intern(each.getName()),
              runs.intern(each.getFirstInstance()),
              each.getBeganMillis(),
              each.getFirstPutMillis());
      run.size = each.getSize();
      run.fate = Run.Fate.valueOf(each.getFate().name());
      run.lastPutMillis = each.getLastPutMillis();
      run.rollbackStep = each.hasRollbackStep() ? each.getRollbackStep() : Long.MIN_VALUE;
      for (KeyRuns.Rank rank : each.getRanksList()) {
        run.add(
            rank.getRank(),
            new Run.Rank(
                runs.intern(rank.getInstance()),
                rank.hasStep() ? OptionalLong.of(rank.getStep()) : OptionalLong.empty(),
                Run.Course.valueOf(rank.getCourse().name()),
                rank.getAfresh()));
      }
      run.exclusiveBoxes =
          each.getExclusiveList().stream()
              .collect(
                  toUnmodifiableMap(it -> new BlobId(it.getLayout()), it -> bits(it.getBoxes())));
      all.add(run);
    }
    catalog.puts.runs.restore(Records.key(stored.getKey()), all);
  }

  private void batch(QueuedBatch stored) {
    KeyName key = Records.key(stored.getKey());
    requireNonNull(catalog.versions.keys.get(key)).isQueue = true;
    Queue queue = catalog.queues.byKey.computeIfAbsent(key, _ -> new Queue());
    var sizes = ImmutableLongArray.copyOf(stored.getSizesList());
    queue.add(Queue.Batch.of(stored.getVersion(), sizes, stored.getPutMillis(), stored.getLeft()));
    ranges(stored.getReadyList()).forEach(queue::offer);
  }

  private void take(OpenTake stored) {
    catalog.queues.takes.put(
        stored.getId(),
        new Queues.Take(
            Records.key(stored.getKey()),
            stored.getClientId(),
            ranges(stored.getRangesList()),
            stored.getDueMillis()));
  }

  private static List<Queue.Range> ranges(List<ItemRange> stored) {
    return stored.stream()
        .map(it -> new Queue.Range(it.getVersion(), it.getFrom(), it.getTo()))
        .toList();
  }

  private static Outcome refused(CachedReply.Refused stored) {
    return new Outcome.Refused(StoreException.of(stored.getFailure(), stored.getMessage()));
  }

  private static Series series(PutSeries stored) {
    return new Series(
        Records.key(stored.getKey()),
        stored.getRun(),
        stored.getSize(),
        stored.hasStep() ? OptionalLong.of(stored.getStep()) : OptionalLong.empty());
  }

  private static BitSet bits(ByteString stored) {
    return BitSet.valueOf(stored.toByteArray());
  }
}
