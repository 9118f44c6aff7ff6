package io.torchstore.controller.rpc;

import static io.torchstore.protocol.Rpc.acknowledge;
import static io.torchstore.protocol.Rpc.answer;

import io.grpc.stub.ServerCallStreamObserver;
import io.grpc.stub.StreamObserver;
import io.torchstore.controller.catalog.Catalog;
import io.torchstore.controller.catalog.Move;
import io.torchstore.controller.copies.Copies;
import io.torchstore.controller.raft.CatalogLog;
import io.torchstore.controller.watch.Watchers;
import io.torchstore.protocol.Rpc;
import io.torchstore.protocol.StoreException;
import io.torchstore.wire.Done;
import io.torchstore.wire.VolumeRef;
import io.torchstore.wire.internal.Adopted;
import io.torchstore.wire.internal.Adoption;
import io.torchstore.wire.internal.CopyAdvice;
import io.torchstore.wire.internal.CopyReport;
import io.torchstore.wire.internal.FollowRequest;
import io.torchstore.wire.internal.GoneClient;
import io.torchstore.wire.internal.MembershipGrpc;
import io.torchstore.wire.internal.Orders;
import io.torchstore.wire.internal.RoomMade;
import io.torchstore.wire.internal.SealVerdict;
import io.torchstore.wire.internal.SealedPiece;
import io.torchstore.wire.internal.Shortage;
import io.torchstore.wire.log.LogRecord;

/** The gRPC face that the catalog shows to volumes. */
public final class MembershipEndpoint extends MembershipGrpc.MembershipImplBase {
  /** Keeps the end of a volume's old stream from marking it away after its new one has begun. */
  private final Object comingAndGoing = new Object();

  private final CatalogLog log;
  private final Watchers watchers;
  private final Copies copies;

  public MembershipEndpoint(CatalogLog log, Watchers watchers, Copies copies) {
    this.log = log;
    this.watchers = watchers;
    this.copies = copies;
  }

  @Override
  public void follow(FollowRequest request, StreamObserver<Orders> orders) {
    // With a handler set, sending to a volume that has gone does not throw on the catalog's thread.
    ((ServerCallStreamObserver<Orders>) orders).setOnCancelHandler(() -> {});
    try {
      log.read(catalog -> {
        catalog.checkStoreId(request.getStoreId());
        return true;
      });
      Watchers.Follower follower;
      synchronized (comingAndGoing) {
        log.submit(LogRecord.newBuilder().setRegister(request.getVolume()));
        follower = log.read(catalog -> subscribe(catalog, request, orders));
      }
      ControllerEndpoint.onCallEnd(
          () -> Thread.startVirtualThread(() -> markAway(request.getVolume().getRef(), follower)));
    } catch (StoreException refusal) {
      orders.onError(Rpc.toStatus(refusal));
    }
  }

  private Watchers.Follower subscribe(
      Catalog catalog, FollowRequest request, StreamObserver<Orders> orders) {
    String volume = request.getVolume().getRef().getId();
    orders.onNext(
        Orders.newBuilder()
            .setStoreId(catalog.storeId())
            .setThrough(catalog.lastOrder(volume))
            .addAllFree(
                request.getPiecesList().stream()
                    .filter(id -> !catalog.belongsOn(id, volume))
                    .toList())
            .addAllAdopt(catalog.movesTo(volume).stream().map(Sender::adoption).toList())
            .build());
    copies.dropAll(volume);
    var follower = new Sender(orders);
    watchers.follow(volume, follower);
    return follower;
  }

  private record Sender(StreamObserver<Orders> orders) implements Watchers.Follower {
    @Override
    public void free(long order, long piece) {
      orders.onNext(Orders.newBuilder().setThrough(order).addFree(piece).build());
    }

    @Override
    public void adopt(Move move) {
      orders.onNext(Orders.newBuilder().addAdopt(adoption(move)).build());
    }

    static Adoption adoption(Move move) {
      return Adoption.newBuilder()
          .setMove(move.id())
          .setPiece(move.piece().id())
          .setSizeBytes(move.piece().size().pieceBytes())
          .build();
    }
  }

  private void markAway(VolumeRef volume, Watchers.Follower follower) {
    synchronized (comingAndGoing) {
      if (watchers.unfollow(volume.getId(), follower)) {
        try {
          log.submit(LogRecord.newBuilder().setAway(volume));
        } catch (StoreException _) {
          // The controller is stopping.
        }
        copies.dropAll(volume.getId());
      }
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
          log.submit(LogRecord.newBuilder().setSeal(request));
          return SealVerdict.newBuilder()
              .setKeep(log.read(catalog -> catalog.hasPiece(request.getPiece())))
              .build();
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
