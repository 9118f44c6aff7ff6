package io.torchstore.controller.raft;

import static java.util.concurrent.TimeUnit.MILLISECONDS;

import com.google.common.collect.Maps;
import com.google.common.collect.Sets;
import io.grpc.ConnectivityState;
import io.torchstore.wire.log.Standing;
import java.util.Optional;
import java.util.Set;
import org.apache.ratis.server.protocol.TermIndex;

/**
 * Replaces a leader whose process has ended, without waiting for its silence to grow long. That end
 * closes its connections and its port, which load never does. When a quorum has seen it, the member
 * with the longest log stands. This only picks the moment: the election is Raft's.
 */
final class Succession {
  /** A connection that was merely renewed is back by the next look. */
  private static final int LOOKS = 2;

  private static final long POLL_MILLIS = 200;

  private final LogSettings settings;
  private final MemberFile file;
  private final RatisMember member;
  private final Peers peers;
  private long reachedInTerm = -1;
  private int misses;
  private volatile long goneInTerm = -1;

  Succession(LogSettings settings, MemberFile file, RatisMember member, Peers peers) {
    this.settings = settings;
    this.file = file;
    this.member = member;
    this.peers = peers;
  }

  /** Only one thread calls it. */
  void look() {
    long term = member.info().getCurrentTerm();
    int leader = member.leader();
    if (!peers.others().contains(leader)) {
      return;
    }
    if (peers.channelTo(leader).getState(true) == ConnectivityState.READY) {
      reachedInTerm = term;
      misses = 0;
      goneInTerm = -1;
    } else if (reachedInTerm == term && ++misses >= LOOKS) {
      goneInTerm = term;
      if (file.votes() && isHeir(leader, term)) {
        member.succeed(leader);
      }
    }
  }

  private boolean isHeir(int leader, long term) {
    var polls = Maps.toMap(Sets.difference(peers.others(), Set.of(leader)), peers::poll);
    TermIndex own = member.lastEntry();
    int witnesses = 1;
    for (var poll : polls.entrySet()) {
      Standing other =
          poll.getValue()
              .completeOnTimeout(Optional.empty(), POLL_MILLIS, MILLISECONDS)
              .join()
              .orElse(null);
      if (other != null && other.getVotes() && other.getLeaderIsGone() && other.getTerm() == term) {
        witnesses++;
        int order = TermIndex.valueOf(other.getLastTerm(), other.getLastIndex()).compareTo(own);
        if (order > 0 || (order == 0 && poll.getKey() < settings.self())) {
          return false;
        }
      }
    }
    return witnesses > file.members() / 2;
  }

  /** Adds what the other members need to know of this one. */
  Standing.Builder describe(Standing.Builder standing) {
    if (goneInTerm == standing.getTerm()) {
      TermIndex last = member.lastEntry();
      standing.setLeaderIsGone(true).setLastTerm(last.getTerm()).setLastIndex(last.getIndex());
    }
    return standing;
  }
}
