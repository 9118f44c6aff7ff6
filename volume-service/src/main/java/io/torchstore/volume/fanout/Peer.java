package io.torchstore.volume.fanout;

import static io.torchstore.wire.Direction.DIRECTION_IN;

import io.torchstore.protocol.StoreException;
import io.torchstore.transport.memory.Runs;
import io.torchstore.transport.remote.Carrier;
import io.torchstore.transport.remote.Leased;
import io.torchstore.transport.remote.VolumeLink;
import io.torchstore.wire.ErrorCode;
import io.torchstore.wire.LeaseRef;
import io.torchstore.wire.internal.AwaitBytesRequest;
import io.torchstore.wire.internal.PeerGrpc;
import io.torchstore.wire.internal.ReadyBytes;
import java.lang.foreign.MemorySegment;
import java.util.List;
import java.util.Optional;
import java.util.concurrent.Semaphore;
import java.util.concurrent.atomic.AtomicInteger;
import org.jspecify.annotations.Nullable;

/**
 * A volume that this one pulls from. A chunk takes its turn only for bytes that the peer has, so no
 * turn is held while waiting for another pull, and volumes that pull from each other cannot
 * deadlock.
 */
final class Peer {
  static final int CHUNKS = 4;

  final VolumeLink link;

  // Guarded by the peers.
  int users;
  long usedNanos;

  private final Peers peers;
  private final List<Carrier> carriers;
  private final AtomicInteger carrier = new AtomicInteger();
  private final Semaphore turns = new Semaphore(CHUNKS, true);
  private volatile @Nullable StoreException failure;

  Peer(Peers peers, VolumeLink link, List<Carrier> carriers) {
    this.peers = peers;
    this.link = link;
    this.carriers = carriers;
  }

  boolean hasFailed() {
    return failure != null;
  }

  void notePulled(long startNanos) {
    peers.traffic.took(
        carriers.get(carrier.get()).name(), DIRECTION_IN, System.nanoTime() - startNanos);
  }

  /** Empty while the peer is reading the piece from its disk. */
  Optional<ReadyBytes> awaitBytes(LeaseRef lease, long piece, long heldBytes) {
    var request =
        AwaitBytesRequest.newBuilder().setLease(lease).setPiece(piece).setHeldBytes(heldBytes);
    try {
      return Optional.of(link.ask(PeerGrpc.getAwaitBytesMethod(), request.build(), peers.silence));
    } catch (StoreException refusal) {
      if (refusal.patience().equals(StoreException.UNTIL_DEADLINE)) {
        return Optional.empty();
      }
      throw noted(refusal);
    }
  }

  /** Waits for its turn, and returns while the bytes are on their way. */
  Chunk start(Leased piece, long offset, MemorySegment target) throws InterruptedException {
    turns.acquire();
    try {
      peers.chunks.acquire();
    } catch (InterruptedException cancelled) {
      turns.release();
      throw cancelled;
    }
    return new Chunk(
        offset + target.byteSize(),
        () -> {
          try {
            read(piece, offset, target);
          } catch (StoreException refusal) {
            throw noted(refusal);
          } finally {
            peers.chunks.release();
            turns.release();
          }
        });
  }

  private void read(Leased piece, long offset, MemorySegment target) {
    for (long done = 0; done < target.byteSize(); ) {
      // Those who queued behind a silent peer do not each wait for it again.
      StoreException earlier = failure;
      if (earlier != null) {
        throw earlier;
      }
      int index = carrier.get();
      Carrier chosen = carriers.get(index);
      int size = (int) Math.min(target.byteSize() - done, chosen.limitBytes());
      try {
        chosen.read(piece, Runs.of(offset + done, size), target.asSlice(done, size));
        peers.traffic.count(chosen.name(), true, size);
        done += size;
      } catch (StoreException refusal) {
        if (refusal.code() != ErrorCode.TRANSPORT_UNAVAILABLE || index + 1 == carriers.size()) {
          if (!Thread.currentThread().isInterrupted()) {
            peers.traffic.failed(chosen.name(), DIRECTION_IN, 1);
          }
          throw refusal;
        }
        carrier.compareAndSet(index, index + 1);
        peers.fellBack(chosen, carriers.get(index + 1), refusal);
      }
    }
  }

  private StoreException noted(StoreException refusal) {
    if (refusal.code() == ErrorCode.UNAVAILABLE && !Thread.currentThread().isInterrupted()) {
      failure = refusal;
    }
    return refusal;
  }
}
