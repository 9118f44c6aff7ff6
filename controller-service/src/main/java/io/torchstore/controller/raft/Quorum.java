package io.torchstore.controller.raft;

import java.util.ArrayList;
import java.util.concurrent.CompletableFuture;
import java.util.concurrent.atomic.AtomicInteger;
import java.util.concurrent.atomic.AtomicLong;
import java.util.concurrent.locks.ReentrantLock;

/**
 * Confirms that no later leader had been elected when a read began: a majority has heard of no
 * later term. Reads that wait together share one round of polls. Ratis's own read index counts
 * answers to heartbeats that were sent before the read.
 */
final class Quorum {
  private final int self;
  private final RatisMember member;
  private final Peers peers;
  private final ReentrantLock turn = new ReentrantLock(true);
  private final AtomicLong roundsBegun = new AtomicLong();
  private long confirmedTerm = -1;

  Quorum(int self, RatisMember member, Peers peers) {
    this.self = self;
    this.member = member;
    this.peers = peers;
  }

  boolean confirms(long term) {
    long before = roundsBegun.get();
    turn.lock();
    try {
      if (roundsBegun.compareAndSet(before, before + 1)) {
        long own = member.info().getCurrentTerm();
        confirmedTerm = member.sizes().stream().allMatch(size -> isLatest(own, size)) ? own : -1;
      }
      return confirmedTerm == term;
    } finally {
      turn.unlock();
    }
  }

  private boolean isLatest(long term, int size) {
    var lacking = new AtomicInteger(size / 2 + (self < size ? 0 : 1));
    if (lacking.get() == 0) {
      return true;
    }
    var confirmed = new CompletableFuture<Boolean>();
    var polls = new ArrayList<CompletableFuture<?>>();
    for (int other : peers.othersAmong(size)) {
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
