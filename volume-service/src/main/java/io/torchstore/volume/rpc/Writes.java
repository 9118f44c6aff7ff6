package io.torchstore.volume.rpc;

import static io.torchstore.volume.rpc.Wire.id;

import io.torchstore.protocol.Limits;
import io.torchstore.protocol.StoreException;
import io.torchstore.protocol.access.Bearer;
import io.torchstore.protocol.access.Role;
import io.torchstore.volume.arena.Arenas;
import io.torchstore.volume.ledger.CopyCache;
import io.torchstore.volume.ledger.DiskTier;
import io.torchstore.volume.ledger.LeaseId;
import io.torchstore.volume.ledger.Ledger;
import io.torchstore.volume.ledger.Piece;
import io.torchstore.volume.ledger.Pools;
import io.torchstore.volume.membership.ControllerClient;
import io.torchstore.wire.ErrorCode;
import io.torchstore.wire.Grant;
import io.torchstore.wire.PrepareRequest;
import io.torchstore.wire.Prepared;
import io.torchstore.wire.ReserveRequest;
import io.torchstore.wire.SealRequest;
import io.torchstore.wire.StoreRequest;
import io.torchstore.wire.internal.SealedPiece;
import io.torchstore.wire.internal.Shortage;
import java.time.Duration;
import java.util.List;
import java.util.Optional;
import java.util.Set;

/** Answers the calls that take a piece from its reservation to its seal. */
record Writes(
    String volume,
    Ledger ledger,
    Pools pools,
    CopyCache copies,
    Optional<DiskTier> disk,
    Arenas arenas,
    ControllerClient controller,
    Transfers transfers) {
  private static final Set<ErrorCode> FINAL_REFUSALS =
      Set.of(ErrorCode.PUT_ABORTED, ErrorCode.SUPERSEDED, ErrorCode.INVALID_INPUT);
  private static final Duration ORDER_WAIT = Duration.ofSeconds(1);

  Grant reserve(ReserveRequest request) {
    if (request.getPiece() == 0) {
      Optional<Piece> spare =
          ledger.reserveSpare(id(request.getLease()), request.getSizeBytes(), request.getGpu());
      Wire.releaseIfAbandoned(ledger, request.getLease());
      return spare.map(Wire::grant).orElse(Grant.getDefaultInstance());
    }
    ledger.awaitOrder(request.getAfterOrder(), ORDER_WAIT);
    Piece piece =
        tryReserve(request, Duration.ZERO)
            .or(() -> reserveAfterMakingRoom(request))
            .orElseThrow(() -> ledger.full(volume, request.getGpu(), request.getSizeBytes()));
    arenas.warm(piece.extents());
    Wire.releaseIfAbandoned(ledger, request.getLease());
    return Wire.grant(piece);
  }

  private Optional<Piece> tryReserve(ReserveRequest request, Duration wait) {
    LeaseId id = id(request.getLease());
    return pools.reserve(
        id,
        request,
        pool -> ledger.reserve(id, request.getPiece(), request.getSizeBytes(), pool, wait));
  }

  Prepared prepare(PrepareRequest request) {
    Bearer.CURRENT.get().require(request.getSizeBytes() > 0 ? Role.WRITE : Role.READ);
    return Prepared.newBuilder()
        .addAllArenas(pools.prepare(request).stream().map(Wire::extent).toList())
        .build();
  }

  /** The catalog counts as free both copies and evicted versions that a reader still holds. */
  private Optional<Piece> reserveAfterMakingRoom(ReserveRequest request) {
    long missing = copies.makeWay(request.getGpu(), request.getSizeBytes());
    if (missing > 0) {
      var shortage =
          Shortage.newBuilder().setVolume(volume).setGpu(request.getGpu()).setSizeBytes(missing);
      ledger.awaitOrder(controller.makeRoom(shortage.build()), ORDER_WAIT);
    }
    return tryReserve(request, Duration.ofMillis(request.getWaitMillis()));
  }

  void seal(SealRequest request) {
    if (request.getDurable()) {
      DiskTier tier = disk.orElseThrow(() -> DiskTier.lacking(volume));
      if (ledger.seal(id(request.getLease()), request.getPiece())) {
        tier.makeDurable(id(request.getLease()), request.getPiece());
      }
    }
    var report =
        SealedPiece.newBuilder()
            .setPutId(request.getPutId())
            .setPiece(request.getPiece())
            .setHeld(ledger.seal(id(request.getLease()), request.getPiece()))
            .addAllSamples(request.getSamplesList());
    if (request.hasChecksums()) {
      report.setChecksums(request.getChecksums());
    }
    try {
      if (!controller.reportSealed(report.build())) {
        ledger.condemn(request.getPiece());
      } else if (!request.getDurable()) {
        controller.reportIfWritten(request.getPiece());
      }
    } catch (StoreException refusal) {
      if (FINAL_REFUSALS.contains(refusal.code())) {
        ledger.condemn(request.getPiece());
      } else {
        // The version may have committed.
        controller.condemnIfGone(List.of(request.getPiece()));
      }
      throw refusal;
    }
  }

  void store(StoreRequest request) {
    ReserveRequest reserve = request.getReserve();
    Limits.check("the size of an inline piece", reserve.getSizeBytes(), Limits.INLINE_BYTES);
    if (!ledger.isSealed(reserve.getPiece())) {
      reserve(reserve);
      transfers.write(
          reserve.getLease(),
          reserve.getPiece(),
          Wire.whole(reserve.getSizeBytes()),
          request.getData());
    }
    seal(request.getSeal());
  }
}
