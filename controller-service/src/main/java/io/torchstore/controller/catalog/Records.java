package io.torchstore.controller.catalog;

import com.google.common.collect.Interner;
import com.google.common.collect.Interners;
import com.google.common.primitives.ImmutableLongArray;
import io.torchstore.controller.placement.Hints;
import io.torchstore.controller.placement.Pool;
import io.torchstore.protocol.Limits;
import io.torchstore.protocol.StoreException;
import io.torchstore.protocol.layout.BlobId;
import io.torchstore.wire.BlobChunk;
import io.torchstore.wire.DeleteRequest;
import io.torchstore.wire.DrainRequest;
import io.torchstore.wire.Key;
import io.torchstore.wire.Member;
import io.torchstore.wire.OpenRequest;
import io.torchstore.wire.PinRequest;
import io.torchstore.wire.PlacementHints;
import io.torchstore.wire.PoolInfo;
import io.torchstore.wire.PutRequest;
import io.torchstore.wire.QueueItems;
import io.torchstore.wire.RetractRequest;
import io.torchstore.wire.Sample;
import io.torchstore.wire.TakeRequest;
import io.torchstore.wire.VolumeInfo;
import io.torchstore.wire.VolumeRef;
import io.torchstore.wire.internal.Adopted;
import io.torchstore.wire.internal.FollowRequest;
import io.torchstore.wire.internal.LostPieces;
import io.torchstore.wire.internal.SealedPiece;
import io.torchstore.wire.internal.Shortage;
import io.torchstore.wire.internal.WrittenPieces;
import io.torchstore.wire.log.LogRecord;
import io.torchstore.wire.log.Start;
import java.util.ArrayList;
import java.util.BitSet;
import java.util.List;
import java.util.Optional;
import java.util.OptionalLong;
import java.util.Set;
import java.util.TreeMap;

/** Turns log records into commands, and refuses what is past a limit. */
public final class Records {
  /** The latest of the log's records and of snapshots. docs/formats.md lists the versions. */
  public static final int FORMAT = 3;

  private static final Interner<String> NAMES = Interners.newWeakInterner();
  private static final int ID_BYTES = 64;
  private static final int VOLUME_INFO_BYTES = 8 << 10;

  private Records() {}

  /**
   * As a catalog of that format reads it. Clients and volumes may send fields of a later one, which
   * no member may heed before all can.
   */
  public static Command command(LogRecord sent, int format) {
    LogRecord record = format >= 3 ? sent : inFormat2(format == 2 ? sent : inFormat1(sent));
    return switch (record.getCommandCase()) {
      case START -> start(record.getStart(), record.getFormat());
      case TICK -> new Command.Tick();
      case REGISTER -> register(record.getRegister());
      case WRITTEN -> written(record.getWritten());
      case LOST -> lose(record.getLost());
      case AWAY ->
          new Command.Away(id(record.getAway().getId()), record.getAway().getIncarnation());
      case DRAIN -> drain(record.getDrain());
      case ADOPTED -> adopted(record.getAdopted());
      case RETRACT -> retract(record.getRetract());
      case ADD_CHUNK -> addChunk(record.getAddChunk());
      case OPEN -> open(record.getOpen());
      case SEAL -> seal(record.getSeal());
      case ABANDON ->
          new Command.Abandon(
              put(record.getAbandon().getPut()), instance(record.getAbandon().getPut()));
      case CLIENT_GONE -> new Command.ClientGone(id(record.getClientGone().getClientId()));
      case MAKE_ROOM -> makeRoom(record.getMakeRoom());
      case DELETE -> delete(record.getDelete());
      case PIN -> pin(record.getPin());
      case STORE -> store(record.getStore());
      case TAKE -> take(record.getTake());
      case UPDATE_TAKE ->
          new Command.UpdateTake(
              id(record.getUpdateTake().getId()), record.getUpdateTake().getAction());
      case COMMAND_NOT_SET -> throw new IllegalStateException("a log record of a later release");
    };
  }

  /** Refuses a record that any format from that one on would, since it may be raised meanwhile. */
  public static void check(LogRecord record, int format) {
    if (format < 2 && record.getOpen().getPut().getMore()) {
      throw StoreException.invalid("a put of several pieces needs every controller upgraded");
    }
    if (record.hasStore()
        || record.hasTake()
        || record.hasUpdateTake()
        || record.getOpen().hasItems()) {
      checkHasQueues(format);
    }
    for (int each = format; each <= FORMAT; each++) {
      command(record, each);
    }
  }

  /** That format also brought the puts of one record. */
  public static void checkHasQueues(int format) {
    if (format < 3) {
      throw StoreException.invalid("that needs every controller upgraded");
    }
  }

  private static LogRecord inFormat2(LogRecord sent) {
    return sent.getOpen().hasItems()
        ? sent.toBuilder().setOpen(sent.getOpen().toBuilder().clearItems()).build()
        : sent;
  }

  private static LogRecord inFormat1(LogRecord sent) {
    LogRecord.Builder record = sent.toBuilder();
    switch (sent.getCommandCase()) {
      case REGISTER -> record.getRegisterBuilder().clearPiecesOnDisk();
      case OPEN -> inFormat1(record.getOpenBuilder().clearChecksums().getPutBuilder());
      case SEAL -> record.getSealBuilder().clearChecksums();
      case ABANDON -> inFormat1(record.getAbandonBuilder().getPutBuilder());
      default -> {}
    }
    return record.build();
  }

  private static void inFormat1(io.torchstore.wire.Put.Builder put) {
    put.clearInstance().clearFollows().clearMore();
  }

  public static KeyName key(Key key) {
    Limits.check("the length of the key in bytes", key.getNameBytes().size(), Limits.KEY_BYTES);
    Limits.check(
        "the length of the store name in bytes",
        key.getSpaceBytes().size(),
        Limits.STORE_NAME_BYTES);
    return new KeyName(NAMES.intern(key.getSpace()), key.getName());
  }

  public static Writer member(Member member) {
    Limits.check(
        "the length of the run's name in bytes",
        member.getRunBytes().size(),
        Limits.RUN_NAME_BYTES);
    Limits.check("the size of the group", member.getSize(), Limits.WRITERS);
    Limits.check("the rank", member.getRank(), member.getSize() - 1L);
    if (member.getRun().isEmpty()) {
      throw StoreException.invalid("a group needs the name of its run");
    }
    return new Writer(member.getRun(), member.getRank(), member.getSize());
  }

  private static String id(String id) {
    if (id.isEmpty() || id.length() > ID_BYTES) {
      throw StoreException.invalid("an id must have 1 to %d characters".formatted(ID_BYTES));
    }
    return id;
  }

  private static Put put(io.torchstore.wire.Put put) {
    return new Put(
        id(put.getId()),
        key(put.getKey()),
        put.hasWriter() ? member(put.getWriter()) : Writer.LONE,
        put.hasStep() ? OptionalLong.of(put.getStep()) : OptionalLong.empty(),
        put.getFollows().isEmpty() ? "" : id(put.getFollows()),
        put.getMore());
  }

  public static Instance instance(io.torchstore.wire.Put put) {
    if (put.getInstance().isEmpty()) {
      return Instance.UNKNOWN;
    }
    Limits.check("the writer's age in milliseconds", put.getAgeMillis(), Limits.TTL_MILLIS);
    return new Instance(
        NAMES.intern(id(put.getInstance())),
        put.hasAgeMillis() ? OptionalLong.of(put.getAgeMillis()) : OptionalLong.empty(),
        put.getDeadStart());
  }

  static Command.Start start(Start start, int format) {
    return new Command.Start(
        start.getStoreId(),
        new Settings(
            start.getKeepVersions(),
            start.getOpenTimeoutMillis(),
            start.getReplication(),
            start.getRepairAfterMillis(),
            start.getLostAfterMillis(),
            start.getKeepsLog()),
        format);
  }

  public static Start start(String storeId, Settings settings) {
    return Start.newBuilder()
        .setStoreId(storeId)
        .setKeepVersions(settings.keepVersions())
        .setOpenTimeoutMillis(settings.openTimeoutMillis())
        .setReplication(settings.replication())
        .setRepairAfterMillis(settings.repairAfterMillis())
        .setLostAfterMillis(settings.lostAfterMillis())
        .setKeepsLog(settings.keepsLog())
        .build();
  }

  private static Command register(FollowRequest follow) {
    return new Command.Register(volume(follow.getVolume()), follow.getPiecesList(), onDisk(follow));
  }

  public static List<Long> onDisk(FollowRequest follow) {
    Limits.check("the number of pieces on disk", follow.getPiecesOnDisk(), follow.getPiecesCount());
    return follow.getPiecesList().subList(0, follow.getPiecesOnDisk());
  }

  private static Command written(WrittenPieces report) {
    return new Command.Written(
        id(report.getVolume().getId()),
        report.getVolume().getIncarnation(),
        report.getPiecesList());
  }

  private static Command lose(LostPieces lost) {
    return new Command.Lose(
        id(lost.getVolume().getId()), lost.getVolume().getIncarnation(), lost.getPiecesList());
  }

  public static VolumeInfo.Builder info(VolumeSpec volume) {
    var info =
        VolumeInfo.newBuilder()
            .setRef(VolumeRef.newBuilder().setId(volume.id()).setIncarnation(volume.incarnation()))
            .setAddress(volume.address())
            .setNode(volume.node())
            .setHasRdma(volume.hasRdma())
            .setSocketPath(volume.socketPath());
    volume
        .memoryBytes()
        .forEach((gpu, bytes) ->
            info.addPoolsBuilder()
                .setGpu(gpu)
                .setCapacityBytes(bytes)
                .setDiskBytes(gpu.isEmpty() ? volume.diskBytes() : 0));
    return info;
  }

  static VolumeSpec volume(VolumeInfo volume) {
    Limits.check(
        "the size of a volume's description", volume.getSerializedSize(), VOLUME_INFO_BYTES);
    var capacities = new TreeMap<String, Long>();
    volume.getPoolsList().forEach(pool -> capacities.put(pool.getGpu(), pool.getCapacityBytes()));
    return new VolumeSpec(
        id(volume.getRef().getId()),
        volume.getRef().getIncarnation(),
        volume.getAddress(),
        volume.getNode(),
        volume.getSocketPath(),
        volume.getHasRdma(),
        capacities,
        volume.getPoolsList().stream().mapToLong(PoolInfo::getDiskBytes).sum());
  }

  private static Command addChunk(BlobChunk chunk) {
    Limits.check("the size of a chunk", chunk.getData().size(), Limits.CHUNK_BYTES);
    return new Command.AddChunk(
        new BlobId(chunk.getHash()), chunk.getSizeBytes(), chunk.getOffset(), chunk.getData());
  }

  private static void checkLabels(OpenRequest open) {
    Limits.check(
        "the size of the metadata in bytes", open.getMetadataBytes().size(), Limits.METADATA_BYTES);
    Limits.check("the ttl in milliseconds", open.getTtlMillis(), Limits.TTL_MILLIS);
  }

  private static Command open(OpenRequest open) {
    checkLabels(open);
    PlacementHints hints = open.getPlacement();
    return new Command.Open(
        put(open.getPut()),
        instance(open.getPut()),
        open.getRollback(),
        id(open.getClientId()),
        new BlobId(open.getLayout()),
        open.getBlobsList(),
        open.getObjectBytes(),
        open.getMetadata(),
        open.getTtlMillis(),
        open.getDurable(),
        new Hints(
            Set.copyOf(hints.getLocalVolumesList()),
            hints.getGpu(),
            hints.getPreferredVolume(),
            hints.getOnlyVolume(),
            hints.getOnlyLocal(),
            hints.getOnlyGpu()),
        open.hasOffer() ? Optional.of(offer(open)) : Optional.empty(),
        open.hasChecksums() ? whole(open.getChecksums()) : samples(open.getSamplesList()),
        items(open, open.getObjectBytes()));
  }

  private static Command store(PutRequest request) {
    OpenRequest shared = request.getShared();
    checkLabels(shared);
    Limits.check("the number of values", request.getValuesCount(), Limits.PAGE_ITEMS);
    io.torchstore.wire.Put common = shared.getPut();
    String volume = request.getVolume().getId();
    var here = new Hints(Set.of(), "", "", volume, false, false);
    Instance instance = instance(common);
    var values = new ArrayList<Command.Store.Held>();
    for (PutRequest.Value value : request.getValuesList()) {
      var put =
          new Put(
              "",
              key(common.getKey().toBuilder().setName(value.getName()).build()),
              Writer.LONE,
              common.hasStep() ? OptionalLong.of(common.getStep()) : OptionalLong.empty(),
              "",
              false);
      var open =
          new Command.Open(
              put,
              instance,
              shared.getRollback(),
              "",
              new BlobId(value.getLayout()),
              values.isEmpty() ? shared.getBlobsList() : List.of(),
              value.getObjectBytes(),
              shared.getMetadata(),
              shared.getTtlMillis(),
              false,
              here,
              Optional.empty(),
              Checksums.NONE,
              items(shared, value.getObjectBytes()));
      values.add(new Command.Store.Held(open, value.getSizeBytes()));
    }
    return new Command.Store(
        id(request.getSequence().getSession()),
        request.getSequence().getNumber(),
        volume,
        request.getVolume().getIncarnation(),
        values);
  }

  private static Optional<Items> items(OpenRequest open, long objectBytes) {
    if (!open.hasItems()) {
      return Optional.empty();
    }
    Items items = items(open.getItems());
    Limits.check("the number of a batch's items", items.count(), Limits.QUEUE_ITEMS);
    items.sizes().forEach(size -> Limits.check("the size of an item", size, Limits.OBJECT_BYTES));
    io.torchstore.wire.Put put = open.getPut();
    if (items.count() == 0
        || Items.FIRST_OFFSET + items.sizes().stream().sum() != objectBytes
        || put.hasWriter()
        || put.hasStep()
        || put.getMore()
        || !put.getFollows().isEmpty()
        || open.hasOffer()
        || open.getTtlMillis() > 0) {
      throw StoreException.invalid(
          "a batch is one piece of a lone writer's items, with no step and no ttl");
    }
    return Optional.of(items);
  }

  static Items items(QueueItems items) {
    return new Items(
        ImmutableLongArray.copyOf(items.getSizesList()), items.getMaxItems(), items.getMaxBytes());
  }

  private static Command take(TakeRequest take) {
    Limits.check("the number of items to take", take.getMaxItems(), Limits.QUEUE_ITEMS);
    return new Command.Take(
        id(take.getId()), key(take.getKey()), id(take.getClientId()), take.getMaxItems());
  }

  private static Offer offer(OpenRequest open) {
    if (open.getDurable()) {
      throw StoreException.invalid("an offer stays in its writer's tensors, and cannot be durable");
    }
    if (open.getOffer().getOffer().isEmpty()) {
      throw StoreException.invalid("an offer needs the handle of its writer's data port");
    }
    Limits.check("the size of an offer's handle", open.getGuardedOffer().size(), VOLUME_INFO_BYTES);
    return new Offer(
        volume(open.getOffer()),
        open.getOffer().getOffer(),
        open.getGuardedOffer().isEmpty() ? open.getOffer().getOffer() : open.getGuardedOffer(),
        open.getClientId());
  }

  private static Command drain(DrainRequest drain) {
    return new Command.Drain(id(drain.getRequestId()), id(drain.getVolume()), drain.getDraining());
  }

  private static Command adopted(Adopted report) {
    return new Command.Adopted(
        report.getOrder().getMove(), report.getOrder().getPiece(), report.getFailure());
  }

  private static Command retract(RetractRequest retract) {
    return new Command.Retract(
        id(retract.getRequestId()),
        key(retract.getKey()),
        id(retract.getWriter().getId()),
        retract.getWriter().getIncarnation());
  }

  private static Command seal(SealedPiece sealed) {
    return new Command.Seal(
        id(sealed.getPutId()),
        sealed.getPiece(),
        sealed.getHeld(),
        sealed.hasChecksums() ? whole(sealed.getChecksums()) : samples(sealed.getSamplesList()));
  }

  private static Checksums whole(io.torchstore.wire.Checksums sent) {
    Limits.check("the number of one rank's boxes", sent.getValuesCount(), Limits.RANK_BOXES);
    return new Checksums.Whole(
        BitSet.valueOf(sent.getOmitted().asReadOnlyByteBuffer()), sent.getValuesList());
  }

  private static Checksums samples(List<Sample> samples) {
    Limits.check("the number of samples", samples.size(), Limits.SAMPLES);
    return new Checksums.Samples(
        samples.stream()
            .map(each -> new Checksums.Sample(each.getNode(), each.getBox(), each.getChecksum()))
            .toList());
  }

  private static Command makeRoom(Shortage shortage) {
    return new Command.MakeRoom(
        new Pool(shortage.getVolume(), shortage.getGpu()), shortage.getSizeBytes());
  }

  private static Command delete(DeleteRequest delete) {
    return new Command.Delete(
        id(delete.getRequestId()),
        delete.getKeysList().stream().map(Records::key).toList(),
        delete.getMissingOk());
  }

  private static Command pin(PinRequest pin) {
    return new Command.Pin(
        id(pin.getRequestId()), key(pin.getKey()), pin.getVersion(), pin.getPinned());
  }
}
