package io.torchstore.volume.rpc;

import io.grpc.Context;
import io.torchstore.volume.ledger.LeaseId;
import io.torchstore.volume.ledger.Ledger;
import io.torchstore.volume.ledger.Piece;
import io.torchstore.wire.Extent;
import io.torchstore.wire.Grant;
import io.torchstore.wire.LeaseRef;
import io.torchstore.wire.Regions;
import java.util.List;

/** What the answers to several calls share. */
final class Wire {
  private Wire() {}

  static LeaseId id(LeaseRef lease) {
    return new LeaseId(
        lease.getCaller().getClientId(), lease.getCaller().getLocal(), lease.getId());
  }

  static Grant grant(Piece piece) {
    var grant =
        Grant.newBuilder()
            .setPiece(piece.id())
            .setGpu(piece.gpu())
            .setOnDisk(piece.staysOnDisk())
            .setHasDeltas(true);
    piece.extents().forEach(each -> grant.addExtents(extent(each)));
    return grant.build();
  }

  static Extent extent(io.torchstore.volume.arena.Extent extent) {
    return Extent.newBuilder()
        .setArena(extent.arena())
        .setOffset(extent.offset())
        .setSizeBytes(extent.sizeBytes())
        .build();
  }

  static List<Regions> whole(long sizeBytes) {
    return sizeBytes == 0
        ? List.of()
        : List.of(Regions.newBuilder().addOffsets(0).setRunBytes(sizeBytes).build());
  }

  /** A client that gave up on the call may already have sent its Release. */
  static void releaseIfAbandoned(Ledger ledger, LeaseRef lease) {
    if (Context.current().isCancelled()) {
      ledger.release(id(lease));
    }
  }
}
