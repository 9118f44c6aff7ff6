package io.torchstore.volume.rpc;

import com.google.common.base.Ticker;
import com.google.protobuf.ByteString;
import io.grpc.Channel;
import io.grpc.Context;
import io.torchstore.protocol.Limits;
import io.torchstore.protocol.StoreException;
import io.torchstore.transport.Transport;
import io.torchstore.transport.cudaipc.CudaIpcTransport;
import io.torchstore.transport.grpc.GrpcTransport;
import io.torchstore.transport.memory.Memory;
import io.torchstore.transport.memory.Runs;
import io.torchstore.transport.memory.Spans;
import io.torchstore.transport.shm.ShmTransport;
import io.torchstore.transport.ucx.UcxTransport;
import io.torchstore.volume.arena.Arenas;
import io.torchstore.volume.ledger.LeaseId;
import io.torchstore.volume.ledger.Ledger;
import io.torchstore.volume.ledger.Piece;
import io.torchstore.volume.local.LocalSocket;
import io.torchstore.volume.local.Relay;
import io.torchstore.volume.membership.ControllerLink;
import io.torchstore.wire.AttachRequest;
import io.torchstore.wire.Caller;
import io.torchstore.wire.Chunk;
import io.torchstore.wire.ChunkRequest;
import io.torchstore.wire.ConfirmRequest;
import io.torchstore.wire.ErrorCode;
import io.torchstore.wire.Extent;
import io.torchstore.wire.Grant;
import io.torchstore.wire.Handle;
import io.torchstore.wire.LeaseRef;
import io.torchstore.wire.LeaseReply;
import io.torchstore.wire.LeaseRequest;
import io.torchstore.wire.PoolInfo;
import io.torchstore.wire.Regions;
import io.torchstore.wire.ReserveRequest;
import io.torchstore.wire.SealRequest;
import io.torchstore.wire.StoreRequest;
import io.torchstore.wire.TransferRequest;
import io.torchstore.wire.VolumeInfo;
import io.torchstore.wire.VolumeRef;
import io.torchstore.wire.internal.SealedPiece;
import io.torchstore.wire.internal.Shortage;
import java.net.InetAddress;
import java.nio.file.Path;
import java.time.Duration;
import java.util.List;
import java.util.Optional;
import java.util.concurrent.ThreadLocalRandom;

/** One volume: answers the calls of volume.proto from its ledger, arenas and transports. */
public final class Volume implements AutoCloseable {
  private static final Duration ORDER_WAIT = Duration.ofSeconds(1);

  private final VolumeRef self;
  private final Path socketPath;
  private final Arenas arenas;
  private final Ledger ledger;
  private final ControllerLink controller;
  private final List<Transport> transports;
  private final LocalSocket socket;

  public Volume(String id, Arenas arenas, Path socketPath, Channel toController, Relay relay) {
    this.self =
        VolumeRef.newBuilder()
            .setId(id)
            .setIncarnation(ThreadLocalRandom.current().nextLong())
            .build();
    this.socketPath = socketPath;
    this.arenas = arenas;
    ledger = new Ledger(arenas, Ticker.systemTicker());
    controller = new ControllerLink(toController, ledger);
    var shm = new ShmTransport();
    transports =
        List.of(
            new CudaIpcTransport(),
            shm,
            new UcxTransport(InetAddress.getLoopbackAddress()),
            new GrpcTransport());
    socket = new LocalSocket(socketPath, self, ledger, shm, relay, controller::reportGone);
  }

  public VolumeRef ref() {
    return self;
  }

  /** Returns once the controller may place pieces here. */
  public void register(String address, String node) {
    var info =
        VolumeInfo.newBuilder()
            .setRef(self)
            .setAddress(address)
            .setNode(node)
            .setHasRdma(UcxTransport.hasRdma())
            .setSocketPath(socketPath.toString());
    for (String gpu : arenas.poolNames()) {
      info.addPools(
          PoolInfo.newBuilder().setGpu(gpu).setCapacityBytes(arenas.pool(gpu).capacityBytes()));
    }
    controller.register(info.build());
  }

  public void endLapsedSessions() {
    ledger.endLapsed().forEach(controller::reportGone);
  }

  Grant reserve(ReserveRequest request) {
    ledger.awaitOrder(request.getAfterOrder(), ORDER_WAIT);
    Piece piece =
        tryReserve(request, Duration.ZERO)
            .or(() -> reserveAfterMakingRoom(request))
            .orElseThrow(() -> ledger.full(self.getId(), request.getGpu(), request.getSizeBytes()));
    arenas.warm(piece.extents());
    releaseIfAbandoned(request.getLease());
    return grant(piece);
  }

  private Optional<Piece> tryReserve(ReserveRequest request, Duration wait) {
    return ledger.reserve(
        id(request.getLease()), request.getPiece(), request.getSizeBytes(), request.getGpu(), wait);
  }

  /** The catalog counts an evicted version as free, though a reader may still hold it. */
  private Optional<Piece> reserveAfterMakingRoom(ReserveRequest request) {
    long missing = ledger.missingBytes(request.getGpu(), request.getSizeBytes());
    var shortage =
        Shortage.newBuilder()
            .setVolume(self.getId())
            .setGpu(request.getGpu())
            .setSizeBytes(Math.max(missing, 0));
    ledger.awaitOrder(controller.makeRoom(shortage.build()), ORDER_WAIT);
    return tryReserve(request, Duration.ofMillis(request.getWaitMillis()));
  }

  /** A client that gave up on the call may already have sent its Release. */
  private void releaseIfAbandoned(LeaseRef lease) {
    if (Context.current().isCancelled()) {
      release(lease);
    }
  }

  void seal(SealRequest request) {
    var report =
        SealedPiece.newBuilder()
            .setPutId(request.getPutId())
            .setPiece(request.getPiece())
            .setHeld(ledger.seal(id(request.getLease()), request.getPiece()))
            .addAllSamples(request.getSamplesList());
    try {
      if (!controller.reportSealed(report.build())) {
        ledger.condemn(request.getPiece());
      }
    } catch (StoreException refusal) {
      // Without an answer the version may have committed, and an order will come if it has not.
      if (refusal.code() != ErrorCode.UNAVAILABLE) {
        ledger.condemn(request.getPiece());
      }
      throw refusal;
    }
  }

  void store(StoreRequest request) {
    ReserveRequest reserve = request.getReserve();
    Limits.check("the size of an inline piece", reserve.getSizeBytes(), Limits.INLINE_BYTES);
    if (!ledger.isSealed(reserve.getPiece())) {
      reserve(reserve);
      write(
          reserve.getLease(), reserve.getPiece(), whole(reserve.getSizeBytes()), request.getData());
    }
    seal(request.getSeal());
  }

  LeaseReply lease(LeaseRequest request) {
    LeaseRef lease = request.getLease();
    List<Piece> pieces = ledger.lease(id(lease), request.getPiecesList(), request.getOpenEnded());
    if (!request.getInline()) {
      releaseIfAbandoned(lease);
      return LeaseReply.newBuilder()
          .addAllGrants(pieces.stream().map(Volume::grant).toList())
          .build();
    }
    try {
      Limits.check(
          "the size of inline pieces",
          pieces.stream().mapToLong(Piece::sizeBytes).sum(),
          Limits.INLINE_BYTES);
      var reply = LeaseReply.newBuilder();
      pieces.forEach(piece -> reply.addData(read(lease, piece.id(), whole(piece.sizeBytes()))));
      return reply.build();
    } finally {
      release(lease);
    }
  }

  void release(LeaseRef lease) {
    ledger.release(id(lease));
  }

  void renew(Caller caller) {
    ledger.touch(caller.getClientId(), caller.getLocal());
  }

  Handle attach(AttachRequest request) {
    Memory arena = arenas.arena(request.getArena());
    Transport transport = transport(request.getTransport());
    if (!transport.reaches(arena)) {
      throw new StoreException(
          ErrorCode.TRANSPORT_UNAVAILABLE, "that transport does not reach this arena");
    }
    return Handle.newBuilder()
        .setTransport(transport.name())
        .setData(transport.export(arena))
        .build();
  }

  private Transport transport(String name) {
    return transports.stream()
        .filter(each -> each.name().equals(name))
        .findFirst()
        .orElseThrow(() ->
            new StoreException(
                ErrorCode.TRANSPORT_UNAVAILABLE, "the volume has no such transport"));
  }

  void confirm(ConfirmRequest request) {
    ledger.confirm(id(request.getLease()));
  }

  void transfer(TransferRequest request) {
    ChunkRequest chunk = request.getChunk();
    Transport transport = transport(request.getRemote().getTransport());
    ledger.copying(
        id(chunk.getLease()),
        chunk.getPiece(),
        request.getWrite(),
        piece -> {
          Spans spans = arenas.spans(piece.extents());
          var runs = new Runs(chunk.getRegionsList(), spans.sizeBytes(), Limits.TRANSFER_BYTES);
          transport.transfer(spans, runs, request.getWrite(), request.getRemote().getData());
          return piece;
        });
  }

  Chunk read(ChunkRequest request) {
    return Chunk.newBuilder()
        .setData(read(request.getLease(), request.getPiece(), request.getRegionsList()))
        .build();
  }

  private ByteString read(LeaseRef lease, long pieceId, List<Regions> regions) {
    return ledger.copying(
        id(lease),
        pieceId,
        false,
        piece -> GrpcTransport.gather(arenas.spans(piece.extents()), regions));
  }

  void write(ChunkRequest request) {
    write(request.getLease(), request.getPiece(), request.getRegionsList(), request.getData());
  }

  private void write(LeaseRef lease, long pieceId, List<Regions> regions, ByteString data) {
    ledger.copying(
        id(lease),
        pieceId,
        true,
        piece -> {
          GrpcTransport.scatter(arenas.spans(piece.extents()), regions, data);
          return piece;
        });
  }

  private static List<Regions> whole(long sizeBytes) {
    return sizeBytes == 0
        ? List.of()
        : List.of(Regions.newBuilder().addOffsets(0).setRunBytes(sizeBytes).build());
  }

  private static LeaseId id(LeaseRef lease) {
    return new LeaseId(
        lease.getCaller().getClientId(), lease.getCaller().getLocal(), lease.getId());
  }

  private static Grant grant(Piece piece) {
    var grant = Grant.newBuilder().setPiece(piece.id()).setGpu(piece.gpu());
    piece
        .extents()
        .forEach(each ->
            grant.addExtents(
                Extent.newBuilder()
                    .setArena(each.arena())
                    .setOffset(each.offset())
                    .setSizeBytes(each.sizeBytes())));
    return grant.build();
  }

  @Override
  public void close() {
    controller.close();
    socket.close();
    transports.forEach(Transport::close);
  }
}
