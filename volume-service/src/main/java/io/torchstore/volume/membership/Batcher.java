package io.torchstore.volume.membership;

import java.util.LinkedHashSet;
import java.util.List;
import java.util.Set;
import java.util.function.Consumer;

/** Owns the ids of the pieces that await a report, and hands them on one batch at a time. */
public final class Batcher {
  private static final int BATCH = 4096;

  private final Consumer<List<Long>> send;
  private final Set<Long> waiting = new LinkedHashSet<>();
  private boolean sending;

  /** {@code send} may block, and must not throw. */
  public Batcher(Consumer<List<Long>> send) {
    this.send = send;
  }

  /** Does not block. */
  public synchronized void add(long piece) {
    waiting.add(piece);
    if (!sending) {
      sending = true;
      Thread.startVirtualThread(this::sendAll);
    }
  }

  private void sendAll() {
    for (List<Long> ids = nextBatch(); !ids.isEmpty(); ids = nextBatch()) {
      send.accept(ids);
    }
  }

  private synchronized List<Long> nextBatch() {
    List<Long> ids = waiting.stream().limit(BATCH).toList();
    ids.forEach(waiting::remove);
    sending = !ids.isEmpty();
    return ids;
  }
}
