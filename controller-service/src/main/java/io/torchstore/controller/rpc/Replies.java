package io.torchstore.controller.rpc;

import com.google.common.collect.Iterables;
import com.google.common.collect.Lists;
import com.google.protobuf.ByteString;
import io.torchstore.controller.catalog.Catalog;
import io.torchstore.controller.catalog.KeyName;
import io.torchstore.controller.catalog.Outcome;
import io.torchstore.controller.catalog.Piece;
import io.torchstore.controller.catalog.QueueStats;
import io.torchstore.controller.catalog.Records;
import io.torchstore.controller.catalog.Version;
import io.torchstore.controller.catalog.Writer;
import io.torchstore.controller.copies.CopyDirectory;
import io.torchstore.controller.copies.Relays;
import io.torchstore.controller.placement.Pool;
import io.torchstore.protocol.Limits;
import io.torchstore.protocol.StoreException;
import io.torchstore.protocol.access.Bearer;
import io.torchstore.wire.ErrorCode;
import io.torchstore.wire.Holder;
import io.torchstore.wire.Located;
import io.torchstore.wire.OpenReply;
import io.torchstore.wire.PieceInfo;
import io.torchstore.wire.PoolInfo;
import io.torchstore.wire.Put;
import io.torchstore.wire.QueueInfo;
import io.torchstore.wire.Stored;
import io.torchstore.wire.VersionInfo;
import io.torchstore.wire.VolumeInfo;
import io.torchstore.wire.VolumeStatus;
import java.util.BitSet;
import java.util.Collection;
import java.util.HashSet;
import java.util.LinkedHashMap;
import java.util.List;
import java.util.function.Predicate;

/** Words the catalog's values as wire messages. */
final class Replies {
  private Replies() {}

  static OpenReply opened(Catalog catalog, Put put, Outcome.Opened opened) {
    Piece piece = opened.piece();
    var reply = OpenReply.newBuilder();
    if (put.getWriter().getSize() > 1) {
      KeyName key = Records.key(put.getKey());
      Writer writer = Records.member(put.getWriter());
      reply
          .setExclusiveBoxes(
              ByteString.copyFrom(catalog.exclusiveBoxes(key, writer, piece).toByteArray()))
          .setRanksAwaited(catalog.awaitsRanks(key, writer, put.getInstance()));
    }
    return reply
        .setVersion(opened.version())
        .setMore(put.getMore())
        .setPiece(piece(piece).addHolders(holder(piece.pool())))
        .setVolume(holderInfo(catalog, piece, piece.pool()))
        .setAfterOrder(catalog.lastOrder(piece.pool().volume()))
        .setStoreId(catalog.storeId())
        .build();
  }

  /** What a reader of the newest version is given. Fan-out copies may still hold a lost one. */
  static Version orSurvivor(Catalog catalog, CopyDirectory copies, Version newest) {
    boolean isGone =
        Iterables.any(
            newest.pieces(),
            piece ->
                catalog.isLost(piece)
                    && copies.someComplete(piece.id()).stream().noneMatch(catalog::hasVolume));
    return isGone ? catalog.survivor(newest.key()).orElse(newest) : newest;
  }

  /** For a reader that named no version: it hears of a later one that is lost. */
  static Located asNewest(Catalog catalog, CopyDirectory copies, Version version) {
    Located located = located(catalog, copies, version);
    return catalog
        .newest(version.key())
        .filter(newest -> newest.number() > version.number())
        .filter(newest -> newest.pieces().stream().anyMatch(catalog::isLost))
        .map(lost -> located.toBuilder().setLostVersion(lost.number()).build())
        .orElse(located);
  }

  static Located located(Catalog catalog, CopyDirectory copies, Version version) {
    catalog.checkIsNoQueue(version.key());
    Located located = placed(catalog, copies, version);
    for (PieceInfo piece : located.getPiecesList()) {
      if (piece.getHoldersCount() == 0 && piece.getSizeBytes() > 0) {
        throw new StoreException(
            ErrorCode.VERSION_LOST,
            "part of version %d was lost with the volumes that held it. Put it again."
                .formatted(version.number()));
      }
    }
    boolean isLarge =
        Iterables.any(
            version.pieces(), piece -> piece.size().pieceBytes() > Limits.PULL_CHUNK_BYTES);
    return isLarge ? withRelays(catalog, copies.relays, version, located.toBuilder()) : located;
  }

  private static Located withRelays(
      Catalog catalog, Relays relays, Version version, Located.Builder reply) {
    Predicate<String> isUp = id -> catalog.hasVolume(id) && !catalog.isAway(id);
    Relays.Plan plan =
        relays.of(
            version.key(),
            version.number(),
            () -> Lists.transform(version.pieces(), piece -> toRelay(catalog, piece)),
            isUp);
    var named =
        new HashSet<>(Lists.transform(reply.getVolumesList(), volume -> volume.getRef().getId()));
    for (PieceInfo.Builder piece : reply.getPiecesBuilderList()) {
      for (String relay :
          Iterables.filter(plan.relays().getOrDefault(piece.getId(), List.of()), isUp::test)) {
        piece.addRelays(relay);
        if (named.add(relay)) {
          reply.addVolumes(volume(catalog, relay));
        }
      }
    }
    return reply.addAllTurns(plan.turns()).build();
  }

  private static Relays.Located toRelay(Catalog catalog, Piece piece) {
    List<Pool> homes = piece.offer().isPresent() ? List.of() : catalog.homesOf(piece);
    return new Relays.Located(
        piece.id(), piece.size().pieceBytes(), homes.stream().map(Pool::volume).toList());
  }

  /** A piece that is lost has no holder. */
  static Located placed(Catalog catalog, CopyDirectory copies, Version version) {
    return placed(catalog, copies, version.pieces()).setVersion(version(catalog, version)).build();
  }

  static Located.Builder placed(Catalog catalog, CopyDirectory copies, Collection<Piece> pieces) {
    var reply = Located.newBuilder().setStoreId(catalog.storeId());
    var volumes = new LinkedHashMap<String, VolumeInfo>();
    for (Piece piece : pieces) {
      PieceInfo.Builder info = piece(piece);
      List<Pool> homes = catalog.homesOf(piece);
      for (Pool pool : homes) {
        info.addHolders(holder(pool));
        volumes.computeIfAbsent(pool.volume(), _ -> holderInfo(catalog, piece, pool));
      }
      for (String copy : copies.someComplete(piece.id())) {
        if (catalog.hasVolume(copy) && homes.stream().map(Pool::volume).noneMatch(copy::equals)) {
          info.addHolders(Holder.newBuilder().setVolume(copy).setIsCopy(true));
          volumes.computeIfAbsent(copy, id -> volume(catalog, id));
        }
      }
      reply.addPieces(info);
    }
    return reply.addAllVolumes(volumes.values());
  }

  private static Holder.Builder holder(Pool pool) {
    return Holder.newBuilder().setVolume(pool.volume()).setGpu(pool.gpu());
  }

  private static VolumeInfo holderInfo(Catalog catalog, Piece piece, Pool pool) {
    boolean trusted = Bearer.CURRENT.get().trusted();
    return piece
        .offer()
        .map(offer ->
            Records.info(offer.writer())
                .setOffer(trusted ? offer.handle() : offer.guardedHandle())
                .build())
        .orElseGet(() -> volume(catalog, pool.volume()));
  }

  static Stored stored(Catalog catalog, Outcome.Stored stored) {
    return Stored.newBuilder()
        .setCount(stored.count())
        .setFirstVersion(stored.firstVersion())
        .setStoreId(catalog.storeId())
        .build();
  }

  static VolumeStatus status(Catalog catalog, String id) {
    VolumeInfo info = volume(catalog, id);
    int pieces = catalog.pieceCount(id);
    var status =
        VolumeStatus.newBuilder()
            .setInfo(info)
            .setPieces(pieces)
            .setObstacle(catalog.drainObstacle(id));
    if (catalog.isDraining(id)) {
      status.setState(pieces == 0 ? VolumeStatus.State.DRAINED : VolumeStatus.State.DRAINING);
    } else {
      status.setState(info.getAway() ? VolumeStatus.State.AWAY : VolumeStatus.State.UP);
    }
    for (PoolInfo pool : info.getPoolsList()) {
      long capacity = catalog.volume(id).capacityBytes(pool.getGpu());
      status.addUsedBytes(capacity - catalog.freeBytes(new Pool(id, pool.getGpu())));
    }
    return status.build();
  }

  static VersionInfo version(Catalog catalog, Version version) {
    var info =
        VersionInfo.newBuilder()
            .setNumber(version.number())
            .setRun(version.run())
            .setMetadata(version.metadata())
            .setSizeBytes(version.dataBytes())
            .setPinned(version.pinned())
            .setLost(Iterables.any(version.pieces(), catalog::isLost))
            .setDurable(version.isDurable());
    version.step().ifPresent(info::setStep);
    if (version.pinned() && catalog.isQueue(version.key())) {
      info.setPinned(false).setQueue(queue(catalog.queue(version.key())));
    }
    return info.build();
  }

  static QueueInfo.Builder queue(QueueStats stats) {
    return QueueInfo.newBuilder()
        .setReady(stats.ready())
        .setTaken(stats.taken())
        .setSizeBytes(stats.sizeBytes());
  }

  static VolumeInfo volume(Catalog catalog, String id) {
    return Records.info(catalog.volume(id)).setAway(catalog.isAway(id)).build();
  }

  private static PieceInfo.Builder piece(Piece piece) {
    var info =
        PieceInfo.newBuilder()
            .setId(piece.id())
            .setLayout(piece.layout().id().hash())
            .setSizeBytes(piece.size().pieceBytes());
    BitSet skipped = piece.skipped();
    for (int box = skipped.nextSetBit(0); box >= 0; box = skipped.nextSetBit(box + 1)) {
      info.addSkipped(box);
    }
    return info;
  }
}
