package io.torchstore.volume.ledger;

import io.torchstore.protocol.StoreException;
import io.torchstore.volume.arena.Arenas;
import io.torchstore.volume.arena.Extent;
import io.torchstore.volume.ledger.Session.Purpose;
import java.util.List;
import java.util.concurrent.CompletableFuture;
import org.jspecify.annotations.Nullable;

/** Another volume's piece, pulled for this node's readers. It is sealed once all of it is here. */
public final class Copy extends Piece {
  /** Counted from its start. */
  long readyBytes;

  /** Its pull has not ended, and is one of its holds. */
  boolean pulling = true;

  /** The volume has adopted it, so it is a copy only by its origin, and yields to nothing. */
  boolean kept;

  /** Fetch calls that wait for it. They keep it from other copies, but not from a writer. */
  int waiters;

  /** What those calls are told, if it never arrives. */
  @Nullable StoreException failure;

  private final CompletableFuture<Boolean> evicted = new CompletableFuture<>();

  Copy(long id, long sizeBytes, List<Extent> extents) {
    super(id, Arenas.HOST, sizeBytes, extents);
    holds = 1;
  }

  /** The action may run under the ledger's lock, and must not block. */
  @SuppressWarnings("FutureReturnValueIgnored")
  public void whenEvicted(Runnable action) {
    evicted.thenRun(action);
  }

  /** It takes no new lease, and goes with its last hold. */
  void evict() {
    evicted.complete(true);
  }

  boolean isEvicted() {
    return evicted.isDone();
  }

  boolean isLeased() {
    return holds > (pulling ? 1 : 0);
  }

  @Override
  boolean isIdle() {
    return holds == 0 && waiters == 0;
  }

  @Override
  void count(Purpose purpose, int change) {
    if (purpose == Purpose.FETCH) {
      waiters += change;
    } else {
      super.count(purpose, change);
    }
  }

  @Override
  boolean yields() {
    return !kept;
  }

  @Override
  boolean isReadable() {
    return sealed && !isEvicted();
  }

  /** Readers that came before its version was superseded still get it. */
  @Override
  boolean isUnwanted() {
    return isEvicted() || (condemned && waiters == 0 && !isLeased());
  }
}
