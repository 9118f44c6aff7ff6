package io.torchstore.controller.raft;

import java.util.ArrayList;
import java.util.concurrent.CompletableFuture;
import java.util.concurrent.atomic.AtomicInteger;
import java.util.concurrent.atomic.AtomicLong;
import java.util.concurrent.locks.ReentrantLock;
import org.apache.ratis.server.DivisionInfo;

/**
 * Confirms that no later leader had been elected when a read began: a majority has heard of no
 * later term. Reads that wait together share one round of polls. Ratis's own read index counts
 * answers to heartbeats that were sent before the read.
 */
final class Quorum {
  private final DivisionInfo self;
  private final Peers peers;
  private final ReentrantLock turn = new ReentrantLock(true);
  private final AtomicLong roundsBegun = new AtomicLong();
  private long confirmedTerm = -1;

  Quorum(DivisionInfo self, Peers peers) {
    this.self = self;
    this.peers = peers;
  }

  boolean confirms(long term) {
    long before = roundsBegun.get();
    turn.lock();
    try {
      if (roundsBegun.compareAndSet(before, before + 1)) {
        long own = self.getCurrentTerm();
        confirmedTerm = isLatest(own) ? own : -1;
      }
      return confirmedTerm == term;
    } finally {
      turn.unlock();
    }
  }

  private boolean isLatest(long term) {
    int others = peers.others().size();
    var lacking = new AtomicInteger((others + 1) / 2);
    var confirmed = new CompletableFuture<Boolean>();
    var polls = new ArrayList<CompletableFuture<?>>();
    for (int other : peers.others()) {
      polls.add(
          peers
              .poll(other)
              .thenAccept(answer -> {
                if (answer.filter(it -> it.getVotes() && it.getTerm() <= term).isPresent()
                    && lacking.decrementAndGet() == 0) {
                  confirmed.complete(true);
                }
              }));
    }
    CompletableFuture.anyOf(
            confirmed, CompletableFuture.allOf(polls.toArray(CompletableFuture<?>[]::new)))
        .join();
    return confirmed.isDone();
  }
}
