package io.torchstore.controller.rpc;

import static io.torchstore.protocol.Rpc.acknowledge;
import static io.torchstore.protocol.Rpc.answer;
import static java.util.concurrent.TimeUnit.MILLISECONDS;

import io.grpc.stub.ServerCallStreamObserver;
import io.grpc.stub.StreamObserver;
import io.torchstore.controller.catalog.Catalog;
import io.torchstore.controller.catalog.Move;
import io.torchstore.controller.catalog.Outcome;
import io.torchstore.controller.copies.CopyDirectory;
import io.torchstore.controller.raft.CatalogLog;
import io.torchstore.controller.raft.LeaderEpoch;
import io.torchstore.controller.watch.Watchers;
import io.torchstore.protocol.Rpc;
import io.torchstore.protocol.StoreException;
import io.torchstore.wire.Done;
import io.torchstore.wire.ErrorCode;
import io.torchstore.wire.PutRequest;
import io.torchstore.wire.VolumeRef;
import io.torchstore.wire.internal.Adopted;
import io.torchstore.wire.internal.CopyAdvice;
import io.torchstore.wire.internal.CopyReport;
import io.torchstore.wire.internal.FollowRequest;
import io.torchstore.wire.internal.GoneClient;
import io.torchstore.wire.internal.LostPieces;
import io.torchstore.wire.internal.MembershipGrpc;
import io.torchstore.wire.internal.MoveOrder;
import io.torchstore.wire.internal.Orders;
import io.torchstore.wire.internal.RoomMade;
import io.torchstore.wire.internal.SealVerdict;
import io.torchstore.wire.internal.SealedPiece;
import io.torchstore.wire.internal.Shortage;
import io.torchstore.wire.internal.StoreVerdict;
import io.torchstore.wire.internal.WrittenPieces;
import io.torchstore.wire.log.LogRecord;
import java.util.List;
import java.util.concurrent.CompletableFuture;

/** The gRPC face that the catalog shows to volumes. */
public final class MembershipEndpoint extends MembershipGrpc.MembershipImplBase {
  /** The writer asks again, and so is held no longer than it wants to be. */
  private static final long REPLICAS_WAIT_MILLIS = 1000;

  private final CatalogLog log;
  private final Watchers watchers;
  private final CopyDirectory copies;
  private final FailureDetector detector;

  public MembershipEndpoint(
      CatalogLog log, Watchers watchers, CopyDirectory copies, FailureDetector detector) {
    this.log = log;
    this.watchers = watchers;
    this.copies = copies;
    this.detector = detector;
  }

  @Override
  public void follow(FollowRequest request, StreamObserver<Orders> orders) {
    // With a handler set, sending to a volume that has gone does not throw on the catalog's thread.
    ((ServerCallStreamObserver<Orders>) orders).setOnCancelHandler(() -> {});
    try {
      LeaderEpoch epoch = log.epoch();
      var follower = new Sender(orders);
      // Read first, since the format may rise after the volume has been registered.
      boolean heeded = log.read(Catalog::heedsDisks);
      detector.arrive(
          request,
          follower,
          catalog -> orders.onNext(missed(catalog, request).setDiskHeeded(heeded).build()));
      VolumeRef volume = request.getVolume().getRef();
      Waits.onCallEnd(
          () -> Thread.startVirtualThread(() -> detector.depart(volume, follower, epoch)));
    } catch (StoreException refusal) {
      orders.onError(Rpc.toStatus(refusal));
    }
  }

  private static Orders.Builder missed(Catalog catalog, FollowRequest request) {
    String volume = request.getVolume().getRef().getId();
    return Orders.newBuilder()
        .setStoreId(catalog.storeId())
        .setThrough(catalog.lastOrder(volume))
        .addAllFree(
            request.getPiecesList().stream().filter(id -> !catalog.belongsOn(id, volume)).toList())
        .addAllAdopt(catalog.movesTo(volume).stream().map(Sender::incoming).toList());
  }

  private record Sender(StreamObserver<Orders> orders) implements Watchers.Follower {
    @Override
    public void free(long order, long piece) {
      orders.onNext(Orders.newBuilder().setThrough(order).addFree(piece).build());
    }

    @Override
    public void adopt(Move move) {
      orders.onNext(Orders.newBuilder().addAdopt(incoming(move)).build());
    }

    static MoveOrder incoming(Move move) {
      return MoveOrder.newBuilder()
          .setMove(move.id())
          .setPiece(move.piece().id())
          .setDurable(move.piece().durable())
          .setSizeBytes(move.piece().size().pieceBytes())
          .build();
    }
  }

  @Override
  public void reportCopies(CopyReport request, StreamObserver<CopyAdvice> reply) {
    answer(reply, () -> log.read(catalog -> CopyReports.take(catalog, copies, request)));
  }

  @Override
  public void reportSealed(SealedPiece request, StreamObserver<SealVerdict> reply) {
    answer(
        reply,
        () -> {
          if (log.submit(LogRecord.newBuilder().setSeal(request)) instanceof Outcome.Replicating) {
            awaitReplicas(request.getPutId());
          }
          return SealVerdict.newBuilder()
              .setKeep(log.read(catalog -> catalog.hasPiece(request.getPiece())))
              .build();
        });
  }

  @Override
  public void reportStored(PutRequest request, StreamObserver<StoreVerdict> reply) {
    answer(
        reply,
        () -> {
          var stored = (Outcome.Stored) log.submit(LogRecord.newBuilder().setStore(request));
          return log.read(catalog -> {
            var verdict = StoreVerdict.newBuilder().setFirstPiece(stored.firstPiece());
            for (int i = 0; i < stored.count(); i++) {
              if (!catalog.belongsOn(stored.firstPiece() + i, request.getVolume().getId())) {
                verdict.addGone(stored.firstPiece() + i);
              }
            }
            return verdict.setStored(Replies.stored(catalog, stored)).build();
          });
        });
  }

  private void awaitReplicas(String put) {
    var ended = new CompletableFuture<Boolean>();
    Runnable withdraw = watchers.awaitEnd(put, ended);
    if (log.read(catalog -> catalog.outcome(put)).isEmpty()) {
      ended.completeOnTimeout(false, REPLICAS_WAIT_MILLIS, MILLISECONDS).join();
    }
    withdraw.run();
    log.read(catalog -> catalog.outcome(put))
        .orElseThrow(() ->
            new StoreException(
                ErrorCode.UNAVAILABLE,
                "its replicas do not hold it yet",
                StoreException.UNTIL_DEADLINE))
        .orThrow();
  }

  @Override
  public void reportLost(LostPieces request, StreamObserver<Done> reply) {
    acknowledge(reply, () -> log.submit(LogRecord.newBuilder().setLost(request)));
  }

  @Override
  public void reportWritten(WrittenPieces report, StreamObserver<Done> reply) {
    acknowledge(
        reply,
        () -> {
          if (!log.read(Catalog::heedsDisks)) {
            throw new StoreException(
                ErrorCode.UNAVAILABLE, "not every controller has format 2", StoreException.BRIEFLY);
          }
          List<Long> news = detector.unwritten(report.getVolume(), report.getPiecesList());
          if (!news.isEmpty()) {
            log.submit(
                LogRecord.newBuilder()
                    .setWritten(report.toBuilder().clearPieces().addAllPieces(news)));
          }
        });
  }

  @Override
  public void reportAdopted(Adopted report, StreamObserver<SealVerdict> reply) {
    long piece = report.getOrder().getPiece();
    answer(
        reply,
        () -> {
          log.submit(LogRecord.newBuilder().setAdopted(report));
          copies.drop(piece, report.getVolume());
          return SealVerdict.newBuilder()
              .setKeep(log.read(catalog -> catalog.belongsOn(piece, report.getVolume())))
              .build();
        });
  }

  @Override
  public void reportGone(GoneClient request, StreamObserver<Done> reply) {
    acknowledge(reply, () -> log.submit(LogRecord.newBuilder().setClientGone(request)));
  }

  @Override
  public void makeRoom(Shortage request, StreamObserver<RoomMade> reply) {
    answer(
        reply,
        () -> {
          log.submit(LogRecord.newBuilder().setMakeRoom(request));
          return RoomMade.newBuilder()
              .setAfterOrder(log.read(catalog -> catalog.lastOrder(request.getVolume())))
              .build();
        });
  }
}
