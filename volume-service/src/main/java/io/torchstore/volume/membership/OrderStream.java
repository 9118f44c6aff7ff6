package io.torchstore.volume.membership;

import static java.util.Objects.requireNonNull;
import static java.util.stream.Collectors.partitioningBy;

import com.google.common.base.Throwables;
import com.google.common.collect.Iterables;
import com.google.common.collect.Sets;
import io.grpc.Channel;
import io.grpc.Context;
import io.grpc.Status;
import io.grpc.StatusRuntimeException;
import io.torchstore.protocol.Rpc;
import io.torchstore.protocol.StoreException;
import io.torchstore.protocol.routing.Controllers;
import io.torchstore.volume.ledger.Ledger;
import io.torchstore.wire.ErrorCode;
import io.torchstore.wire.VolumeInfo;
import io.torchstore.wire.internal.FollowRequest;
import io.torchstore.wire.internal.MembershipGrpc;
import io.torchstore.wire.internal.MoveOrder;
import io.torchstore.wire.internal.Orders;
import java.time.Duration;
import java.util.HashSet;
import java.util.Iterator;
import java.util.List;
import java.util.concurrent.locks.LockSupport;
import java.util.function.Consumer;
import org.slf4j.Logger;
import org.slf4j.LoggerFactory;

/** Keeps a volume registered, and passes the controller's orders to its ledger. */
final class OrderStream {
  private static final Logger LOG = LoggerFactory.getLogger(OrderStream.class);
  private static final Duration RETRY = Duration.ofMillis(250);
  private static final long ROUNDS_FOR_THE_LEADER = 10;

  /** What one request has room for. The rest are asked about afterwards. */
  static final int MOST_LISTED = 500_000;

  private final Controllers controllers;
  private final Ledger ledger;
  private final Listing listing;
  private final Batcher written;
  private final Consumer<MoveOrder> adopt;
  private final Consumer<List<Long>> condemnIfGone;
  private final Consumer<String> registered;
  private final FollowRequest.Builder request = FollowRequest.newBuilder();
  private String address = "";
  private long attempts;
  private long lastOrder;
  private boolean hasJoined;
  private boolean saidWaiting;
  private boolean saidShutOut;
  private boolean beingRefused;
  private long refusedNanos;

  /** {@code registered} runs each time that the controller takes the volume in. */
  OrderStream(
      Controllers controllers,
      Ledger ledger,
      Listing listing,
      Batcher written,
      VolumeInfo self,
      String storeId,
      Consumer<MoveOrder> adopt,
      Consumer<List<Long>> condemnIfGone,
      Consumer<String> registered) {
    this.controllers = controllers;
    this.ledger = ledger;
    this.listing = listing;
    this.written = written;
    this.adopt = adopt;
    this.condemnIfGone = condemnIfGone;
    this.registered = registered;
    request.setVolume(self).setStoreId(storeId);
  }

  /** Returns when the current context is cancelled. Throws if the volume is refused for good. */
  void run() {
    while (!Context.current().isCancelled()) {
      address = controllers.authority();
      try (var attempt = Rpc.scope()) {
        attempt.run(this::follow);
      } catch (StatusRuntimeException lost) {
        if (Context.current().isCancelled()) {
          return;
        }
        endure(lost);
      }
      if (++attempts % controllers.size() == 0) {
        LockSupport.parkNanos(RETRY.toNanos());
      }
    }
  }

  /** Orders that pass through another member would end with it, so the leader is sought first. */
  private Channel channel() {
    boolean seeking =
        controllers.size() > 1 && attempts <= ROUNDS_FOR_THE_LEADER * controllers.size();
    return seeking ? Controllers.onlyIfLeader(controllers) : controllers;
  }

  private void follow() {
    var listed = listing.send().stream().collect(partitioningBy(ledger::isOnDisk));
    List<Long> onDisk = requireNonNull(listed.get(true));
    List<Long> inMemory = requireNonNull(listed.get(false));
    int room = Math.clamp(MOST_LISTED - onDisk.size(), 0, inMemory.size());
    request.clearPieces().addAllPieces(onDisk).addAllPieces(inMemory.subList(0, room));
    request.setPiecesOnDisk(onDisk.size());
    Iterator<Orders> stream = MembershipGrpc.newBlockingStub(channel()).follow(request.build());
    while (stream.hasNext()) {
      Orders orders = stream.next();
      ledger.obey(orders.getFreeList(), orders.getThrough());
      orders.getAdoptList().forEach(adopt);
      boolean missedSome = orders.getThrough() > lastOrder;
      lastOrder = Math.max(lastOrder, orders.getThrough());
      if (!orders.getStoreId().isEmpty()) {
        if ((saidWaiting || saidShutOut) && !request.getStoreId().isEmpty()) {
          LOG.info("Reached the controller again.");
        }
        request.setStoreId(orders.getStoreId());
        listing.noteAnswer();
        hasJoined = true;
        saidWaiting = false;
        saidShutOut = false;
        beingRefused = false;
        attempts = 0;
        registered.accept(orders.getStoreId());
        reportWrittenBesides(orders.getDiskHeeded() ? onDisk : List.of());
        if (missedSome) {
          condemnIfGone.accept(inMemory.subList(room, inMemory.size()));
        }
        // A piece that came after the list was made may have been freed by an order that was
        // missed.
        if (missedSome
            && !Sets.newHashSet(Iterables.concat(onDisk, inMemory))
                .containsAll(ledger.pieceIds())) {
          return;
        }
      }
    }
  }

  /** Their own reports may have overtaken the list. */
  private void reportWrittenBesides(List<Long> heeded) {
    var listed = new HashSet<>(heeded);
    ledger.pieceIds().stream()
        .filter(piece -> !listed.contains(piece) && ledger.isOnDisk(piece))
        .forEach(written::add);
  }

  private void endure(StatusRuntimeException lost) {
    StoreException cause = Rpc.fromStatus(lost);
    boolean isNoController = lost.getStatus().getCode() == Status.Code.UNIMPLEMENTED;
    // Tokens and addresses change under a running volume, whose memory may hold the only copy.
    if (hasJoined && (isNoController || ControllerClient.refusesToken(cause))) {
      if (!saidShutOut) {
        saidShutOut = true;
        LOG.warn(
            "Keeping its pieces and trying again, since the service at {} {}.",
            address,
            isNoController ? "is not a controller" : "refuses this volume's token");
      }
      return;
    }
    if (isNoController) {
      throw StoreException.invalid("the service at %s is not a controller".formatted(address));
    }
    if (cause.code() == ErrorCode.STORE_REPLACED) {
      throw new StoreException(
          cause.code(),
          ("the store at %s was replaced by a new one, which knows nothing that this volume holds."
                  + " Start the volume again to join it.")
              .formatted(address));
    }
    if (cause.code() != ErrorCode.UNAVAILABLE && isOutOfPatience(cause.patience())) {
      throw new StoreException(
          cause.code(),
          "the controller at %s refused this volume: %s".formatted(address, cause.getMessage()));
    }
    if (!saidWaiting) {
      saidWaiting = true;
      LOG.warn(
          "Waiting for the controller at {}: {}",
          address,
          Throwables.getRootCause(lost).getMessage());
    }
  }

  private boolean isOutOfPatience(Duration patience) {
    if (!patience.isZero() && !beingRefused) {
      beingRefused = true;
      refusedNanos = System.nanoTime();
    }
    return patience.isZero() || System.nanoTime() - refusedNanos > patience.toNanos();
  }
}
