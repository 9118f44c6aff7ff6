package io.torchstore.controller.rpc;

import io.torchstore.controller.catalog.Catalog;
import io.torchstore.controller.catalog.Outcome;
import io.torchstore.controller.catalog.Piece;
import io.torchstore.controller.catalog.Version;
import io.torchstore.controller.catalog.VolumeSpec;
import io.torchstore.wire.Holder;
import io.torchstore.wire.Located;
import io.torchstore.wire.OpenReply;
import io.torchstore.wire.PieceInfo;
import io.torchstore.wire.PoolInfo;
import io.torchstore.wire.VersionInfo;
import io.torchstore.wire.VolumeInfo;
import io.torchstore.wire.VolumeRef;

/** Words the catalog's values as wire messages. */
final class Replies {
  private Replies() {}

  static OpenReply opened(Catalog catalog, Outcome.Opened opened) {
    String volume = opened.piece().pool().volume();
    return OpenReply.newBuilder()
        .setVersion(opened.version())
        .setPiece(piece(opened.piece()))
        .setVolume(volume(catalog.volume(volume)))
        .setAfterOrder(catalog.lastOrder(volume))
        .setStoreId(catalog.storeId())
        .build();
  }

  static Located located(Catalog catalog, Version version) {
    var reply = Located.newBuilder().setVersion(version(version)).setStoreId(catalog.storeId());
    version.pieces().forEach(piece -> reply.addPieces(piece(piece)));
    version.pieces().stream()
        .map(piece -> piece.pool().volume())
        .distinct()
        .forEach(id -> reply.addVolumes(volume(catalog.volume(id))));
    return reply.build();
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

  static VolumeInfo volume(VolumeSpec volume) {
    var info =
        VolumeInfo.newBuilder()
            .setRef(VolumeRef.newBuilder().setId(volume.id()).setIncarnation(volume.incarnation()))
            .setAddress(volume.address())
            .setNode(volume.node())
            .setSocketPath(volume.socketPath());
    volume
        .capacityBytes()
        .forEach((gpu, bytes) ->
            info.addPools(PoolInfo.newBuilder().setGpu(gpu).setCapacityBytes(bytes)));
    return info.build();
  }

  private static PieceInfo piece(Piece piece) {
    var info =
        PieceInfo.newBuilder()
            .setId(piece.id())
            .setLayout(piece.layout().id().hash())
            .setSizeBytes(piece.size().pieceBytes())
            .addHolders(
                Holder.newBuilder().setVolume(piece.pool().volume()).setGpu(piece.pool().gpu()));
    piece.skipped().stream().forEach(info::addSkipped);
    return info.build();
  }
}
