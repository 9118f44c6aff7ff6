package io.torchstore.volume.fanout;

import com.google.common.collect.Interner;
import com.google.common.collect.Interners;
import io.torchstore.protocol.StoreException;
import io.torchstore.volume.ledger.Copies;
import io.torchstore.volume.ledger.LeaseId;
import io.torchstore.volume.ledger.Ledger;
import io.torchstore.volume.ledger.Piece;
import io.torchstore.volume.membership.ControllerLink;
import io.torchstore.wire.ErrorCode;
import io.torchstore.wire.FetchRequest;
import io.torchstore.wire.internal.Adopted;
import io.torchstore.wire.internal.Adoption;
import java.util.List;
import java.util.UUID;

/** Takes over the pieces of a volume that is being drained: pulls each as a copy, and keeps it. */
public final class Adoptions {
  private static final int WAIT_MILLIS = 5000;

  private final Ledger ledger;
  private final Copies copies;
  private final FanOut fanOut;
  private final ControllerLink controller;
  private final String client = UUID.randomUUID().toString();
  private final Interner<String> turns = Interners.newWeakInterner();

  public Adoptions(Ledger ledger, Copies copies, FanOut fanOut, ControllerLink controller) {
    this.ledger = ledger;
    this.copies = copies;
    this.fanOut = fanOut;
    this.controller = controller;
  }

  /** Returns at once. */
  public void begin(Adoption order) {
    Thread.ofVirtual().name("adoption").start(() -> adopt(order));
  }

  private void adopt(Adoption order) {
    // The verdict on an attempt that was called off must not condemn what a later one has kept.
    synchronized (turns.intern(Long.toString(order.getPiece()))) {
      var outcome = Adopted.newBuilder().setOrder(order);
      var lease = new LeaseId(client, false, order.getMove());
      try {
        List<Piece> pulled = pull(lease, order);
        if (pulled.isEmpty() || !copies.keep(pulled.getFirst())) {
          outcome.setFailure("its memory is held by readers or wanted by writers");
        }
      } catch (StoreException failure) {
        outcome.setFailure(failure.getMessage());
      } finally {
        ledger.release(lease);
      }
      if (!controller.reportAdopted(outcome)) {
        ledger.condemn(order.getPiece());
      }
    }
  }

  private List<Piece> pull(LeaseId lease, Adoption order) {
    var request = FetchRequest.newBuilder().setWaitMillis(WAIT_MILLIS);
    request
        .addPiecesBuilder()
        .setPiece(order.getPiece())
        .setSizeBytes(order.getSizeBytes())
        .setWantedBytes(order.getSizeBytes());
    while (true) {
      try {
        return fanOut.fetch(lease, request.build());
      } catch (StoreException refusal) {
        if (refusal.code() != ErrorCode.UNAVAILABLE || refusal.patience().isZero()) {
          throw refusal;
        }
      }
    }
  }
}
