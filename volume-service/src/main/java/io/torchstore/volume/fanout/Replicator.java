package io.torchstore.volume.fanout;

import com.google.common.collect.Interner;
import com.google.common.collect.Interners;
import io.torchstore.protocol.StoreException;
import io.torchstore.volume.ledger.CopyCache;
import io.torchstore.volume.ledger.DiskTier;
import io.torchstore.volume.ledger.LeaseId;
import io.torchstore.volume.ledger.Ledger;
import io.torchstore.volume.ledger.Piece;
import io.torchstore.volume.membership.ControllerClient;
import io.torchstore.wire.ErrorCode;
import io.torchstore.wire.FetchRequest;
import io.torchstore.wire.internal.Adopted;
import io.torchstore.wire.internal.MoveOrder;
import java.util.List;
import java.util.Optional;
import java.util.UUID;

/**
 * Takes on other volumes' pieces, as replicas or for a drain: pulls each as a copy, and keeps it.
 */
public final class Replicator {
  private static final int WAIT_MILLIS = 5000;

  /** Each waits up to a second for the disk to make room. */
  private static final int TRIES = 60;

  private final String volume;
  private final Ledger ledger;
  private final CopyCache copies;
  private final Optional<DiskTier> disk;
  private final FanOut fanOut;
  private final ControllerClient controller;
  private final String client = UUID.randomUUID().toString();
  private final Interner<String> turns = Interners.newWeakInterner();

  public Replicator(
      String volume,
      Ledger ledger,
      CopyCache copies,
      Optional<DiskTier> disk,
      FanOut fanOut,
      ControllerClient controller) {
    this.volume = volume;
    this.ledger = ledger;
    this.copies = copies;
    this.disk = disk;
    this.fanOut = fanOut;
    this.controller = controller;
  }

  /** Returns at once. */
  public void begin(MoveOrder order) {
    Thread.ofVirtual().name("replicator").start(() -> adopt(order));
  }

  private void adopt(MoveOrder order) {
    // The verdict on an attempt that was called off must not condemn what a later one has kept.
    synchronized (turns.intern(Long.toString(order.getPiece()))) {
      var outcome = Adopted.newBuilder().setOrder(order);
      var lease = new LeaseId(client, false, order.getMove());
      try {
        if (order.getDurable() && disk.isEmpty()) {
          throw DiskTier.lacking(volume);
        }
        if (!ledger.isOnDisk(order.getPiece()) && !take(lease, order)) {
          outcome.setFailure("its memory is held by readers or wanted by writers");
        } else if (order.getDurable()) {
          awaitWritten(order.getPiece());
        }
      } catch (StoreException failure) {
        outcome.setFailure(failure.getMessage());
      } finally {
        ledger.release(lease);
      }
      controller.reportAdopted(outcome);
      if (!order.getDurable()) {
        controller.reportIfWritten(order.getPiece());
      }
    }
  }

  private boolean take(LeaseId lease, MoveOrder order) {
    for (int tries = 1; ; tries++) {
      List<Piece> pulled = pull(lease, order);
      if (!pulled.isEmpty() && copies.keep(pulled.getFirst())) {
        return true;
      }
      ledger.release(lease);
      if (tries == TRIES || disk.isEmpty() || !disk.get().awaitRoom(order.getSizeBytes())) {
        return false;
      }
    }
  }

  private void awaitWritten(long piece) {
    boolean hasEnded = false;
    while (!hasEnded) {
      hasEnded = disk.orElseThrow().awaitWritten(piece);
    }
    if (!ledger.isOnDisk(piece)) {
      throw new StoreException(ErrorCode.VERSION_EVICTED, "it was freed before it was written");
    }
  }

  private List<Piece> pull(LeaseId lease, MoveOrder order) {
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
