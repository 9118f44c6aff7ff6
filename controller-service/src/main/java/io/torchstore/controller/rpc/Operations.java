package io.torchstore.controller.rpc;

import io.torchstore.controller.catalog.Catalog;
import io.torchstore.controller.catalog.KeyName;
import io.torchstore.controller.catalog.Piece;
import io.torchstore.controller.catalog.Records;
import io.torchstore.controller.catalog.Version;
import io.torchstore.controller.copies.CopyDirectory;
import io.torchstore.controller.raft.CatalogLog;
import io.torchstore.protocol.Limits;
import io.torchstore.protocol.StoreException;
import io.torchstore.protocol.layout.BlobId;
import io.torchstore.wire.ControllerStatus;
import io.torchstore.wire.DeleteRequest;
import io.torchstore.wire.Done;
import io.torchstore.wire.DrainRequest;
import io.torchstore.wire.InspectRequest;
import io.torchstore.wire.Inspection;
import io.torchstore.wire.Key;
import io.torchstore.wire.Keys;
import io.torchstore.wire.ListKeysReply;
import io.torchstore.wire.ListKeysRequest;
import io.torchstore.wire.ListVersionsReply;
import io.torchstore.wire.LocateRequest;
import io.torchstore.wire.Located;
import io.torchstore.wire.PinRequest;
import io.torchstore.wire.ResizeRequest;
import io.torchstore.wire.StoreStatus;
import io.torchstore.wire.Values;
import io.torchstore.wire.VolumeStatus;
import io.torchstore.wire.log.LogRecord;
import java.util.LinkedHashSet;
import java.util.List;
import java.util.Optional;
import java.util.OptionalLong;
import org.slf4j.LoggerFactory;

/** What both gRPC and REST can ask of the catalog. controller.proto says what each call does. */
public final class Operations {
  private static final int SPACES_LISTED = 1000;
  private static final int SMALL_BLOB_BYTES = 1024;

  public final GroupCalls groups = new GroupCalls();
  public final ReaderCalls readers;
  private final CatalogLog log;
  private final CopyDirectory copies;
  private final EntryPages entries = new EntryPages();

  public Operations(CatalogLog log, CopyDirectory copies, ReaderCalls readers) {
    this.readers = readers;
    this.log = log;
    this.copies = copies;
  }

  public StoreStatus status() {
    List<ControllerStatus> controllers = log.members();
    return log.readLatest(catalog ->
        StoreStatus.newBuilder()
            .setStoreId(catalog.storeId())
            .addAllControllers(controllers)
            .setFormat(catalog.format())
            .setKeepVersions(catalog.settings().keepVersions())
            .setReplication(catalog.settings().replication())
            .setKeys(catalog.stats().keys())
            .setOpenVersions(catalog.stats().openVersions())
            .setPiecesShort(catalog.stats().piecesShort())
            .setPiecesLost(catalog.stats().piecesLost())
            .addAllSpaces(catalog.spaces(SPACES_LISTED))
            .addAllVolumes(
                catalog.volumes().stream().map(each -> Replies.status(catalog, each.id())).toList())
            .build());
  }

  public VolumeStatus drain(DrainRequest request) {
    log.submit(LogRecord.newBuilder().setDrain(request));
    LoggerFactory.getLogger(Operations.class)
        .info(
            "The drain of volume {} {}.",
            request.getVolume(),
            request.getDraining() ? "begins" : "is cancelled");
    // A volume that is away and empty is forgotten at once.
    var forgotten = VolumeStatus.newBuilder().setState(VolumeStatus.State.DRAINED);
    forgotten.getInfoBuilder().setAway(true).getRefBuilder().setId(request.getVolume());
    return log.read(catalog ->
        catalog.hasVolume(request.getVolume())
            ? Replies.status(catalog, request.getVolume())
            : forgotten.build());
  }

  public Done resize(ResizeRequest request) {
    log.resize(request.getControllers());
    return Done.getDefaultInstance();
  }

  public Located locate(LocateRequest request) {
    return log.readLatest(catalog -> {
      Version found = find(catalog, request);
      return request.hasVersion()
          ? Replies.located(catalog, copies, found)
          : Replies.asNewest(catalog, copies, found);
    });
  }

  Values locateAll(Keys keys) {
    Limits.check("the number of keys", keys.getNamesCount(), Limits.PAGE_ITEMS);
    return log.readLatest(catalog -> {
      var reply = Values.newBuilder();
      var blobs = new LinkedHashSet<BlobId>();
      for (String name : keys.getNamesList()) {
        Values.Value.Builder value = reply.addValuesBuilder();
        try {
          Version newest = catalog.locate(new KeyName(keys.getSpace(), name), OptionalLong.empty());
          Version found = Replies.orSurvivor(catalog, copies, newest);
          value.setLocated(Replies.asNewest(catalog, copies, found));
          Piece piece = found.pieces().getFirst();
          if (found.pieces().size() == 1 && piece.size().pieceBytes() <= Limits.INLINE_BYTES) {
            blobs.add(piece.layout().id());
            blobs.add(piece.layout().schema().id());
          }
        } catch (StoreException _) {
          // Its reader asks for it alone, and learns why.
        }
      }
      for (BlobId id : blobs) {
        if (catalog.blobBytesHeld(id) <= SMALL_BLOB_BYTES) {
          reply.addBlobs(catalog.blob(id));
        }
      }
      return reply.build();
    });
  }

  private Version find(Catalog catalog, LocateRequest request) {
    KeyName key = Records.key(request.getKey());
    return request.hasVersion()
        ? catalog.locate(key, OptionalLong.of(request.getVersion()))
        : Replies.orSurvivor(catalog, copies, catalog.locate(key, OptionalLong.empty()));
  }

  public Inspection inspect(InspectRequest request) {
    Limits.check("the size of a page", request.getEntries(), Limits.PAGE_ITEMS);
    Limits.check("the first entry", request.getFirstEntry(), Limits.SCHEMA_NODES);
    var reply = Inspection.newBuilder();
    Version version =
        log.readLatest(catalog -> {
          Version found = find(catalog, request.getVersion());
          reply.setLocated(Replies.placed(catalog, copies, found));
          return found;
        });
    entries.fill(reply, version, request.getFirstEntry(), request.getEntries());
    return reply.build();
  }

  public ListVersionsReply versions(Key named) {
    KeyName key = Records.key(named);
    return log.readLatest(catalog ->
        ListVersionsReply.newBuilder()
            .addAllVersions(
                catalog.versions(key).stream().map(each -> Replies.version(catalog, each)).toList())
            .setExists(catalog.newest(key).isPresent())
            .build());
  }

  public ListKeysReply keys(ListKeysRequest request) {
    Limits.check("the size of a page", request.getLimit(), Limits.PAGE_ITEMS);
    Limits.check(
        "the length of the prefix in bytes", request.getPrefixBytes().size(), Limits.KEY_BYTES);
    int limit = request.getLimit() == 0 ? Limits.PAGE_ITEMS : request.getLimit();
    Optional<String> prefix = Optional.of(request.getPrefix()).filter(_ -> request.hasPrefix());
    Optional<String> after = Optional.of(request.getAfter()).filter(_ -> request.hasAfter());
    return log.readLatest(catalog -> {
      List<String> names = catalog.keys(request.getSpace(), prefix, after, limit + 1);
      var reply = ListKeysReply.newBuilder().setMore(names.size() > limit);
      for (String name : names.subList(0, Math.min(names.size(), limit))) {
        reply.addNames(name);
        if (request.getWithNewest()) {
          Version newest = catalog.newest(new KeyName(request.getSpace(), name)).orElseThrow();
          reply.addNewest(Replies.version(catalog, newest).toBuilder().clearMetadata());
        }
      }
      return reply.build();
    });
  }

  public Done delete(DeleteRequest request) {
    log.submit(LogRecord.newBuilder().setDelete(request));
    return Done.getDefaultInstance();
  }

  public Done pin(PinRequest request) {
    log.submit(LogRecord.newBuilder().setPin(request));
    return Done.getDefaultInstance();
  }
}
