package io.torchstore.volume.membership;

import static java.util.concurrent.TimeUnit.SECONDS;

import io.grpc.Channel;
import io.grpc.Context;
import io.grpc.StatusRuntimeException;
import io.torchstore.protocol.Rpc;
import io.torchstore.protocol.StoreException;
import io.torchstore.volume.ledger.Ledger;
import io.torchstore.wire.VolumeInfo;
import io.torchstore.wire.internal.FollowRequest;
import io.torchstore.wire.internal.GoneClient;
import io.torchstore.wire.internal.MembershipGrpc;
import io.torchstore.wire.internal.MembershipGrpc.MembershipBlockingStub;
import io.torchstore.wire.internal.Orders;
import io.torchstore.wire.internal.SealedPiece;
import io.torchstore.wire.internal.Shortage;
import java.time.Duration;
import java.util.Iterator;
import java.util.concurrent.CompletableFuture;
import java.util.concurrent.locks.LockSupport;
import java.util.function.Function;
import org.slf4j.Logger;
import org.slf4j.LoggerFactory;

/** A volume's side of the Membership service. Owns the thread that follows the orders. */
public final class ControllerLink implements AutoCloseable {
  private static final Logger LOG = LoggerFactory.getLogger(ControllerLink.class);
  private static final long CALL_SECONDS = 60;
  private static final Duration RETRY = Duration.ofSeconds(1);

  private final MembershipBlockingStub controller;
  private final Ledger ledger;
  private final Context.CancellableContext lifetime = Context.ROOT.withCancellation();
  private final CompletableFuture<Boolean> registered = new CompletableFuture<>();

  public ControllerLink(Channel channel, Ledger ledger) {
    this.controller = MembershipGrpc.newBlockingStub(channel);
    this.ledger = ledger;
  }

  /** Returns once the controller knows the volume. */
  public void register(VolumeInfo self) {
    Thread.ofVirtual()
        .name("orders-" + self.getRef().getId())
        .start(lifetime.wrap(() -> follow(self)));
    registered.orTimeout(CALL_SECONDS, SECONDS).join();
  }

  private void follow(VolumeInfo self) {
    var request = FollowRequest.newBuilder().setVolume(self);
    while (!lifetime.isCancelled()) {
      try {
        Iterator<Orders> stream =
            controller.follow(request.clearPieces().addAllPieces(ledger.pieceIds()).build());
        while (stream.hasNext()) {
          Orders orders = stream.next();
          ledger.obey(orders.getFreeList(), orders.getThrough());
          if (registered.complete(true)) {
            request.setStoreId(orders.getStoreId());
          }
        }
      } catch (StatusRuntimeException lost) {
        if (!lifetime.isCancelled()) {
          LOG.warn("Volume {} lost the controller: {}", self.getRef().getId(), lost.getMessage());
        }
      }
      LockSupport.parkNanos(RETRY.toNanos());
    }
  }

  /** Returns whether the catalog has the piece. A refusal is thrown. */
  public boolean reportSealed(SealedPiece piece) {
    return call(stub -> stub.reportSealed(piece)).getKeep();
  }

  /** Returns the last order that the controller gave for it. */
  public long makeRoom(Shortage shortage) {
    return call(stub -> stub.makeRoom(shortage)).getAfterOrder();
  }

  /** If this is lost, the client's open versions last until their time-out. */
  public void reportGone(String clientId) {
    try {
      call(stub -> stub.reportGone(GoneClient.newBuilder().setClientId(clientId).build()));
    } catch (StoreException lost) {
      if (!lifetime.isCancelled()) {
        LOG.warn("Could not report a client gone: {}", lost.getMessage());
      }
    }
  }

  /** Made in the link's own context: a client that hangs up must not cancel a report half-way. */
  private <T> T call(Function<MembershipBlockingStub, T> method) {
    Context caller = lifetime.attach();
    try {
      return method.apply(controller.withDeadlineAfter(CALL_SECONDS, SECONDS));
    } catch (StatusRuntimeException failure) {
      throw Rpc.fromStatus(failure);
    } finally {
      lifetime.detach(caller);
    }
  }

  @Override
  public void close() {
    lifetime.close();
  }
}
