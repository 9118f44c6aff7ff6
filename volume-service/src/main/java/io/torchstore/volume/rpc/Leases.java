package io.torchstore.volume.rpc;

import static io.torchstore.volume.rpc.Wire.id;

import io.torchstore.protocol.Limits;
import io.torchstore.protocol.StoreException;
import io.torchstore.volume.fanout.FanOut;
import io.torchstore.volume.ledger.CopyCache;
import io.torchstore.volume.ledger.DiskTier;
import io.torchstore.volume.ledger.Ledger;
import io.torchstore.volume.ledger.Piece;
import io.torchstore.wire.FetchRequest;
import io.torchstore.wire.LeaseRef;
import io.torchstore.wire.LeaseReply;
import io.torchstore.wire.LeaseRequest;
import io.torchstore.wire.internal.AwaitBytesRequest;
import io.torchstore.wire.internal.ReadyBytes;
import java.time.Duration;
import java.util.List;
import java.util.Optional;
import java.util.function.Supplier;

/** Answers the calls that keep pieces in place for readers and for other volumes. */
record Leases(
    Ledger ledger, CopyCache copies, Optional<DiskTier> disk, FanOut fanOut, Transfers transfers) {
  /** Well short of the silence after which a volume turns to another source. */
  private static final Duration BYTES_WAIT = Duration.ofSeconds(1);

  LeaseReply lease(LeaseRequest request) {
    LeaseRef lease = request.getLease();
    List<Piece> pieces = take(request);
    if (!request.getInline()) {
      Wire.releaseIfAbandoned(ledger, lease);
      return granted(pieces);
    }
    try {
      Limits.check(
          "the size of inline pieces",
          pieces.stream().mapToLong(Piece::sizeBytes).sum(),
          Limits.INLINE_BYTES);
      var reply = LeaseReply.newBuilder();
      pieces.forEach(
          piece -> reply.addData(transfers.read(lease, piece.id(), Wire.whole(piece.sizeBytes()))));
      return reply.build();
    } finally {
      release(lease);
    }
  }

  private List<Piece> take(LeaseRequest request) {
    LeaseRef lease = request.getLease();
    List<Long> ids = request.getPiecesList();
    try {
      ledger.arrivals.await(ids);
      return disk.isPresent() && request.getMayStayOnDisk()
          ? disk.get().leaseAnywhere(id(lease), ids, request.getOpenEnded())
          : withPieces(lease, ids, () -> ledger.lease(id(lease), ids, request.getOpenEnded()));
    } catch (StoreException refusal) {
      Wire.releaseIfAbandoned(ledger, lease);
      throw refusal;
    }
  }

  private <T> T withPieces(LeaseRef lease, List<Long> ids, Supplier<T> take) {
    return disk.isPresent() ? disk.get().withPieces(id(lease), ids, take) : take.get();
  }

  LeaseReply fetch(FetchRequest request) {
    try {
      return granted(fanOut.fetch(id(request.getLease()), request));
    } finally {
      Wire.releaseIfAbandoned(ledger, request.getLease());
    }
  }

  private static LeaseReply granted(List<Piece> pieces) {
    return LeaseReply.newBuilder().addAllGrants(pieces.stream().map(Wire::grant).toList()).build();
  }

  ReadyBytes awaitBytes(AwaitBytesRequest request) {
    try {
      ledger.arrivals.await(List.of(request.getPiece()));
      CopyCache.Ready ready =
          withPieces(
              request.getLease(),
              List.of(request.getPiece()),
              () ->
                  copies.awaitBytes(
                      id(request.getLease()),
                      request.getPiece(),
                      request.getHeldBytes(),
                      BYTES_WAIT));
      return ReadyBytes.newBuilder()
          .setGrant(Wire.grant(ready.piece()))
          .setReadyBytes(ready.readyBytes())
          .build();
    } finally {
      Wire.releaseIfAbandoned(ledger, request.getLease());
    }
  }

  void release(LeaseRef lease) {
    ledger.release(id(lease));
  }
}
