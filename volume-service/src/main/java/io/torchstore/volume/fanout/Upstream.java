package io.torchstore.volume.fanout;

import static io.torchstore.wire.Direction.DIRECTION_IN;

import io.torchstore.protocol.StoreException;
import io.torchstore.transport.DeltaTransport;
import io.torchstore.transport.RemoteTransport;
import io.torchstore.transport.memory.Runs;
import io.torchstore.transport.remote.HolderSession;
import io.torchstore.transport.remote.Leased;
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
 * A volume that this one pulls from. A chunk takes its turn only for bytes that the upstream has,
 * so no turn is held while waiting for another pull, and volumes that pull from each other cannot
 * deadlock.
 */
final class Upstream {
  static final int CHUNKS = 4;

  final HolderSession session;

  // Guarded by the upstreams.
  int users;
  long usedNanos;

  private final Upstreams upstreams;
  private final List<RemoteTransport> transports;
  private final AtomicInteger transport = new AtomicInteger();
  private final Semaphore turns = new Semaphore(CHUNKS, true);
  private volatile @Nullable StoreException failure;

  Upstream(Upstreams upstreams, HolderSession session, List<RemoteTransport> transports) {
    this.upstreams = upstreams;
    this.session = session;
    this.transports = transports;
  }

  boolean hasFailed() {
    return failure != null;
  }

  void notePulled(long startNanos) {
    upstreams.traffic.took(
        transports.get(transport.get()).name(), DIRECTION_IN, System.nanoTime() - startNanos);
  }

  /** Empty while the upstream is reading the piece from its disk. */
  Optional<ReadyBytes> awaitBytes(LeaseRef lease, long piece, long heldBytes) {
    var request =
        AwaitBytesRequest.newBuilder().setLease(lease).setPiece(piece).setHeldBytes(heldBytes);
    try {
      return Optional.of(
          session.ask(PeerGrpc.getAwaitBytesMethod(), request.build(), upstreams.silence));
    } catch (StoreException refusal) {
      if (refusal.patience().equals(StoreException.UNTIL_DEADLINE)) {
        return Optional.empty();
      }
      throw noted(refusal);
    }
  }

  /** Waits for its turn, and returns while the bytes are on their way. */
  Chunk start(Leased piece, long offset, MemorySegment target, PullDeltas deltas)
      throws InterruptedException {
    turns.acquire();
    try {
      upstreams.chunks.acquire();
    } catch (InterruptedException cancelled) {
      turns.release();
      throw cancelled;
    }
    return new Chunk(
        offset + target.byteSize(),
        () -> {
          try {
            throwIfFailed();
            deltas.read(forDeltas(), piece, offset, target, (at, part) -> read(piece, at, part));
          } catch (StoreException refusal) {
            throw noted(refusal);
          } finally {
            upstreams.chunks.release();
            turns.release();
          }
        });
  }

  private Optional<DeltaTransport> forDeltas() {
    return transports.stream()
        .skip(transport.get())
        .filter(DeltaTransport.class::isInstance)
        .map(DeltaTransport.class::cast)
        .findFirst();
  }

  /** Those who queued behind a silent upstream do not each wait for it again. */
  private void throwIfFailed() {
    StoreException earlier = failure;
    if (earlier != null) {
      throw earlier;
    }
  }

  private void read(Leased piece, long offset, MemorySegment target) {
    for (long done = 0; done < target.byteSize(); ) {
      throwIfFailed();
      int index = transport.get();
      RemoteTransport chosen = transports.get(index);
      int size = (int) Math.min(target.byteSize() - done, chosen.limitBytes());
      try {
        chosen.read(piece, Runs.of(offset + done, size), target.asSlice(done, size));
        upstreams.traffic.count(chosen.name(), true, size);
        done += size;
      } catch (StoreException refusal) {
        if (refusal.code() != ErrorCode.TRANSPORT_UNAVAILABLE || index + 1 == transports.size()) {
          if (!Thread.currentThread().isInterrupted()) {
            upstreams.traffic.failed(chosen.name(), DIRECTION_IN, 1);
          }
          throw refusal;
        }
        transport.compareAndSet(index, index + 1);
        upstreams.fellBack(chosen, transports.get(index + 1), refusal);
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
