package io.torchstore.controller.rpc;

import io.torchstore.controller.catalog.Catalog;
import io.torchstore.controller.catalog.Outcome;
import io.torchstore.controller.catalog.Piece;
import io.torchstore.controller.catalog.Version;
import io.torchstore.controller.catalog.VolumeSpec;
import io.torchstore.controller.copies.Copies;
import io.torchstore.protocol.StoreException;
import io.torchstore.wire.ErrorCode;
import io.torchstore.wire.Holder;
import io.torchstore.wire.Located;
import io.torchstore.wire.OpenReply;
import io.torchstore.wire.PieceInfo;
import io.torchstore.wire.PoolInfo;
import io.torchstore.wire.VersionInfo;
import io.torchstore.wire.VolumeInfo;
import io.torchstore.wire.VolumeRef;
import java.util.LinkedHashMap;

/** Words the catalog's values as wire messages. */
final class Replies {
  private Replies() {}

  static OpenReply opened(Catalog catalog, Outcome.Opened opened) {
    Piece piece = opened.piece();
    return OpenReply.newBuilder()
        .setVersion(opened.version())
        .setPiece(piece(piece).addHolders(origin(piece)))
        .setVolume(originInfo(catalog, piece))
        .setAfterOrder(catalog.lastOrder(piece.pool().volume()))
        .setStoreId(catalog.storeId())
        .build();
  }

  static Located located(Catalog catalog, Copies copies, Version version) {
    var reply = Located.newBuilder().setVersion(version(version)).setStoreId(catalog.storeId());
    var volumes = new LinkedHashMap<String, VolumeInfo>();
    for (Piece piece : version.pieces()) {
      PieceInfo.Builder info = piece(piece);
      if (!catalog.isLost(piece)) {
        info.addHolders(origin(piece));
        volumes.computeIfAbsent(piece.pool().volume(), _ -> originInfo(catalog, piece));
      }
      for (String copy : copies.someComplete(piece.id())) {
        info.addHolders(Holder.newBuilder().setVolume(copy).setIsCopy(true));
        volumes.computeIfAbsent(copy, id -> volume(catalog, id));
      }
      if (info.getHoldersCount() == 0 && info.getSizeBytes() > 0) {
        throw new StoreException(
            ErrorCode.VERSION_LOST,
            "part of version %d was lost when volume %s restarted. Put it again."
                .formatted(version.number(), piece.pool().volume()));
      }
      reply.addPieces(info);
    }
    return reply.addAllVolumes(volumes.values()).build();
  }

  private static Holder.Builder origin(Piece piece) {
    return Holder.newBuilder().setVolume(piece.pool().volume()).setGpu(piece.pool().gpu());
  }

  private static VolumeInfo originInfo(Catalog catalog, Piece piece) {
    return piece
        .offer()
        .map(offer -> volume(offer.writer()).setOffer(offer.handle()).build())
        .orElseGet(() -> volume(catalog, piece.pool().volume()));
  }

  static VersionInfo version(Version version) {
    var info =
        VersionInfo.newBuilder()
            .setNumber(version.number())
            .setRun(version.run())
            .setMetadata(version.metadata())
            .setSizeBytes(version.dataBytes())
            .setPinned(version.pinned());
    version.step().ifPresent(info::setStep);
    return info.build();
  }

  static VolumeInfo volume(Catalog catalog, String id) {
    return volume(catalog.volume(id)).setAway(catalog.isAway(id)).build();
  }

  private static VolumeInfo.Builder volume(VolumeSpec volume) {
    var info =
        VolumeInfo.newBuilder()
            .setRef(VolumeRef.newBuilder().setId(volume.id()).setIncarnation(volume.incarnation()))
            .setAddress(volume.address())
            .setNode(volume.node())
            .setHasRdma(volume.hasRdma())
            .setSocketPath(volume.socketPath());
    volume
        .capacityBytes()
        .forEach((gpu, bytes) ->
            info.addPools(PoolInfo.newBuilder().setGpu(gpu).setCapacityBytes(bytes)));
    return info;
  }

  private static PieceInfo.Builder piece(Piece piece) {
    var info =
        PieceInfo.newBuilder()
            .setId(piece.id())
            .setLayout(piece.layout().id().hash())
            .setSizeBytes(piece.size().pieceBytes());
    piece.skipped().stream().forEach(info::addSkipped);
    return info;
  }
}
