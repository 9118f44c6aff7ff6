package io.torchstore.controller.raft;

import static java.util.concurrent.TimeUnit.MILLISECONDS;

import io.torchstore.protocol.StoreException;
import java.io.IOException;
import java.time.Duration;
import java.util.List;
import java.util.Optional;
import java.util.concurrent.CompletableFuture;
import java.util.concurrent.CopyOnWriteArrayList;
import java.util.concurrent.Future;
import java.util.function.Consumer;
import org.apache.ratis.server.DivisionInfo;
import org.slf4j.Logger;
import org.slf4j.LoggerFactory;

/**
 * Owns the current epoch. This member's own begins only when it has applied an entry of its term,
 * and with that every change that an earlier leader answered.
 */
final class Leadership {
  private static final Logger LOG = LoggerFactory.getLogger(Leadership.class);

  private final LogSettings settings;
  private final RatisMember member;
  private final Peers peers;
  private final Runnable commitStart;
  private final List<Consumer<LeaderEpoch>> onLeading = new CopyOnWriteArrayList<>();
  private volatile CompletableFuture<LeaderEpoch> epoch = new CompletableFuture<>();

  Leadership(LogSettings settings, RatisMember member, Peers peers, Runnable commitStart) {
    this.settings = settings;
    this.member = member;
    this.peers = peers;
    this.commitStart = commitStart;
  }

  Optional<LeaderEpoch> current() {
    return Optional.ofNullable(epoch.getNow(null));
  }

  /** The current one, if there is one. */
  Future<LeaderEpoch> next() {
    return epoch;
  }

  Optional<LeaderEpoch> await(Duration patience) {
    CompletableFuture<LeaderEpoch> next = epoch;
    return Optional.ofNullable(
        next.isDone()
            ? next.join()
            : next.copy().completeOnTimeout(null, patience.toMillis(), MILLISECONDS).join());
  }

  /** Tells of each epoch of this member's own, from the current one on. */
  synchronized void whenLeading(Consumer<LeaderEpoch> listener) {
    onLeading.add(listener);
    current().filter(LeaderEpoch::isOwn).ifPresent(listener);
  }

  /** Brings the epoch up to date with Ratis. Only one thread calls it. */
  void look() throws IOException {
    long term = member.info().getCurrentTerm();
    int leader = leader();
    if (leader >= settings.size()) {
      throw settings.tooFewFor(leader + 1);
    }
    LeaderEpoch last = epoch.getNow(null);
    if (last != null && last.term == term && last.leader == leader) {
      return;
    }
    if (last != null) {
      epoch = new CompletableFuture<>();
      last.end();
      if (last.isOwn() && !settings.isLone()) {
        LOG.info("This controller no longer leads.");
      }
    }
    if (leader == settings.self()) {
      lead(term);
    } else if (leader >= 0) {
      epoch.complete(new LeaderEpoch(term, leader, peers.channelTo(leader)));
    }
  }

  /** -1 for none. */
  private int leader() {
    DivisionInfo info = member.info();
    if (info.isLeaderReady()) {
      return settings.self();
    }
    int named = member.leader();
    return named == settings.self() ? -1 : named;
  }

  private void lead(long term) {
    try {
      commitStart.run();
    } catch (StoreException deposed) {
      return;
    }
    var own = new LeaderEpoch(term, settings.self(), null);
    synchronized (this) {
      epoch.complete(own);
      onLeading.forEach(listener -> listener.accept(own));
    }
    if (!settings.isLone()) {
      LOG.info("This controller leads, in term {}.", term);
    }
  }
}
