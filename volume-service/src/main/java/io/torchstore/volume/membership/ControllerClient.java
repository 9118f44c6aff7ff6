package io.torchstore.volume.membership;

import io.grpc.Context;
import io.grpc.Status;
import io.grpc.StatusRuntimeException;
import io.torchstore.protocol.Rpc;
import io.torchstore.protocol.StoreException;
import io.torchstore.protocol.access.Credentials;
import io.torchstore.protocol.routing.Controllers;
import io.torchstore.volume.ledger.Arrivals;
import io.torchstore.volume.ledger.Ledger;
import io.torchstore.wire.ControllerGrpc;
import io.torchstore.wire.ErrorCode;
import io.torchstore.wire.Keys;
import io.torchstore.wire.PutRequest;
import io.torchstore.wire.Stored;
import io.torchstore.wire.Values;
import io.torchstore.wire.VolumeInfo;
import io.torchstore.wire.VolumeRef;
import io.torchstore.wire.internal.Adopted;
import io.torchstore.wire.internal.CopyAdvice;
import io.torchstore.wire.internal.CopyReport;
import io.torchstore.wire.internal.GoneClient;
import io.torchstore.wire.internal.LostPieces;
import io.torchstore.wire.internal.MembershipGrpc;
import io.torchstore.wire.internal.MembershipGrpc.MembershipBlockingStub;
import io.torchstore.wire.internal.MoveOrder;
import io.torchstore.wire.internal.SealedPiece;
import io.torchstore.wire.internal.Shortage;
import io.torchstore.wire.internal.StoreVerdict;
import io.torchstore.wire.internal.WrittenPieces;
import java.time.Duration;
import java.util.List;
import java.util.concurrent.locks.LockSupport;
import java.util.function.Consumer;
import java.util.function.Function;
import org.slf4j.Logger;
import org.slf4j.LoggerFactory;

/** A volume's side of the Membership service. Owns the thread that follows the orders. */
public final class ControllerClient implements AutoCloseable {
  private static final Logger LOG = LoggerFactory.getLogger(ControllerClient.class);
  private static final Duration CALL = Duration.ofSeconds(60);

  private static final Duration RETRY = Duration.ofSeconds(1);

  private static final int GONE_ATTEMPTS = 30;

  /** Readers wait for it, and can do without it. */
  private static final Duration COPIES_CALL = Duration.ofSeconds(5);

  /** Its client then turns to the controller itself. */
  private static final Duration CALL_FOR_A_CLIENT = Duration.ofSeconds(2);

  /** Readers of a put in doubt wait for it. */
  private static final Duration SETTLE_PAUSE = Duration.ofMillis(100);

  /** Each report of written pieces is a record of the controller's log. */
  private static final Duration WRITTEN_PAUSE = Duration.ofMillis(100);

  private final Controllers controllers;
  private final MembershipBlockingStub controller;
  private final VolumeRef self;
  private final Ledger ledger;
  private final Listing listing;
  private final Batcher written = new Batcher(this::sendWritten);
  private final Batcher inDoubt = new Batcher(this::askIfGone);
  private final Context.CancellableContext lifetime = Context.ROOT.withCancellation();

  public ControllerClient(Controllers controllers, VolumeRef self, Ledger ledger) {
    this.controllers = controllers;
    this.controller = MembershipGrpc.newBlockingStub(controllers);
    this.self = self;
    this.ledger = ledger;
    this.listing = new Listing(ledger);
  }

  /**
   * Returns at once. {@code registered} runs each time that the controller takes the volume in, and
   * {@code refused} if it never will again.
   */
  public void follow(
      VolumeInfo info,
      String storeId,
      Consumer<MoveOrder> adopt,
      Consumer<String> registered,
      Consumer<StoreException> refused) {
    var orders =
        new OrderStream(
            controllers,
            ledger,
            listing,
            written,
            info,
            storeId,
            adopt,
            this::condemnIfGone,
            registered);
    Runnable untilRefused =
        () -> {
          try {
            orders.run();
          } catch (StoreException refusal) {
            refused.accept(refusal);
          }
        };
    Thread.ofVirtual().name("orders-" + self.getId()).start(lifetime.wrap(untilRefused));
  }

  /** Copies of the pieces that have gone are condemned. */
  public CopyAdvice reportCopies(CopyReport.Builder report) {
    CopyAdvice advice =
        call(COPIES_CALL, stub -> stub.reportCopies(report.setVolume(self).build()));
    advice.getGoneList().forEach(ledger::condemn);
    return advice;
  }

  /** Returns whether the catalog has the piece. A refusal is thrown. */
  public boolean reportSealed(SealedPiece piece) {
    return call(CALL, stub -> stub.reportSealed(piece)).getKeep();
  }

  /** Has the batch named. If that fails, it goes on in the background until it knows. */
  public Stored reportStored(PutRequest report, Arrivals.Batch batch) {
    try {
      return name(report, batch);
    } catch (StoreException refusal) {
      if (refusal.code() == ErrorCode.INVALID_INPUT) {
        ledger.arrivals.name(batch, 0, 0, List.of());
        throw refusal;
      }
      Thread.startVirtualThread(
          () -> settle(report.toBuilder().clearShared().clearValues().build(), batch));
      throw new StoreException(ErrorCode.UNAVAILABLE, refusal.getMessage());
    }
  }

  private Stored name(PutRequest report, Arrivals.Batch batch) {
    long listsBefore = listing.answered();
    StoreVerdict verdict = call(CALL_FOR_A_CLIENT, stub -> stub.reportStored(report));
    List<Long> kept =
        ledger.arrivals.name(
            batch, verdict.getFirstPiece(), verdict.getStored().getCount(), verdict.getGoneList());
    if (listing.answered() != listsBefore) {
      // They were on no list, and the orders to free them may have been missed.
      condemnIfGone(kept);
    }
    kept.forEach(this::reportIfWritten);
    return verdict.getStored();
  }

  private void settle(PutRequest nothing, Arrivals.Batch batch) {
    while (!lifetime.isCancelled()) {
      try {
        name(nothing, batch);
        return;
      } catch (StoreException _) {
        LockSupport.parkNanos(SETTLE_PAUSE.toNanos());
      }
    }
  }

  /** With the client's token, which decides what handles it is given. One attempt. */
  public Values locateAll(Keys keys, String token) {
    try {
      return ControllerGrpc.newBlockingStub(controllers)
          .withOption(Credentials.ON_BEHALF_OF, token)
          .withDeadlineAfter(CALL_FOR_A_CLIENT)
          .locateAll(keys);
    } catch (StatusRuntimeException failure) {
      throw new StoreException(ErrorCode.UNAVAILABLE, Rpc.fromStatus(failure).getMessage());
    }
  }

  /** Condemns the piece if it is not wanted. It tries until it knows, or the link closes. */
  public void reportAdopted(Adopted.Builder outcome) {
    Adopted report = outcome.setVolume(self.getId()).build();
    while (!lifetime.isCancelled()) {
      long listsBefore = listing.answered();
      try {
        if (call(CALL, stub -> stub.reportAdopted(report)).getKeep()
            || listing.condemn(report.getOrder().getPiece(), listsBefore)) {
          return;
        }
      } catch (StoreException _) {
        // It is asked again.
      }
      LockSupport.parkNanos(RETRY.toNanos());
    }
  }

  /** Does not block. It tries until the controller answers, or the piece's file has gone. */
  public void reportWritten(long piece) {
    written.add(piece);
  }

  /** For a piece that the catalog has just learnt is here, whose file may have come first. */
  public void reportIfWritten(long piece) {
    if (ledger.isOnDisk(piece)) {
      reportWritten(piece);
    }
  }

  private void sendWritten(List<Long> pieces) {
    var report = WrittenPieces.newBuilder().setVolume(self);
    pieces.stream().filter(ledger::isOnDisk).forEach(report::addPieces);
    if (lifetime.isCancelled() || report.getPiecesCount() == 0) {
      return;
    }
    try {
      lifetime.run(() -> controller.withDeadlineAfter(COPIES_CALL).reportWritten(report.build()));
      LockSupport.parkNanos(WRITTEN_PAUSE.toNanos());
    } catch (StatusRuntimeException failure) {
      // A controller that does not know the call is replaced by one that hears all in a Follow.
      if (failure.getStatus().getCode() != Status.Code.UNIMPLEMENTED) {
        pieces.forEach(written::add);
        LockSupport.parkNanos(RETRY.toNanos());
      }
    }
  }

  /** Tries once, and then in the background until the controller answers or the piece is back. */
  public void reportLost(long piece) {
    LostPieces report = LostPieces.newBuilder().setVolume(self).addPieces(piece).build();
    try {
      call(COPIES_CALL, stub -> stub.reportLost(report));
    } catch (StoreException unanswered) {
      Thread.startVirtualThread(() -> {
        LockSupport.parkNanos(RETRY.toNanos());
        if (!lifetime.isCancelled() && !ledger.keeps(piece)) {
          reportLost(piece);
        }
      });
    }
  }

  /**
   * For pieces whose orders to be freed may have been missed, or have come before they did. Returns
   * at once, and asks until the controller answers.
   */
  public void condemnIfGone(List<Long> pieces) {
    pieces.forEach(inDoubt::add);
  }

  private void askIfGone(List<Long> pieces) {
    LockSupport.parkNanos(RETRY.toNanos());
    try {
      reportCopies(CopyReport.newBuilder().addAllDropped(pieces));
    } catch (StoreException _) {
      if (!lifetime.isCancelled()) {
        condemnIfGone(pieces);
      }
    }
  }

  /** Returns the last order that the controller gave for it. */
  public long makeRoom(Shortage shortage) {
    return call(CALL, stub -> stub.makeRoom(shortage)).getAfterOrder();
  }

  /** Returns at once. If this is lost, the client's open versions last until their time-out. */
  public void reportGone(String clientId) {
    var report = GoneClient.newBuilder().setClientId(clientId).build();
    Thread.startVirtualThread(() -> {
      for (int left = GONE_ATTEMPTS - 1; left >= 0 && !lifetime.isCancelled(); left--) {
        try {
          call(CALL, stub -> stub.reportGone(report));
          return;
        } catch (StoreException lost) {
          if (left == 0) {
            LOG.warn("Could not report a client gone: {}", lost.getMessage());
          }
          LockSupport.parkNanos(RETRY.toNanos());
        }
      }
    });
  }

  /** Made in the link's own context: a client that hangs up must not cancel a report half-way. */
  private <T> T call(Duration timeout, Function<MembershipBlockingStub, T> method) {
    Context caller = lifetime.attach();
    try {
      return method.apply(controller.withDeadlineAfter(timeout));
    } catch (StatusRuntimeException failure) {
      StoreException cause = Rpc.fromStatus(failure);
      if (refusesToken(cause)) {
        // The client that waits for this would take the refusal for one of its own token.
        throw new StoreException(
            ErrorCode.UNAVAILABLE,
            "the controller refuses the token of volume " + self.getId(),
            StoreException.BRIEFLY);
      }
      if (cause.code() != ErrorCode.UNAVAILABLE || Rpc.failureOf(failure).isPresent()) {
        throw cause;
      }
      throw new StoreException(
          cause.code(),
          "volume %s cannot reach the controller (%s)".formatted(self.getId(), cause.getMessage()),
          StoreException.BRIEFLY.multipliedBy(controllers.size()));
    } finally {
      lifetime.detach(caller);
    }
  }

  static boolean refusesToken(StoreException refusal) {
    return refusal.code() == ErrorCode.ACCESS_DENIED || refusal.code() == ErrorCode.TOKEN_TOO_WEAK;
  }

  @Override
  public void close() {
    lifetime.close();
  }
}
