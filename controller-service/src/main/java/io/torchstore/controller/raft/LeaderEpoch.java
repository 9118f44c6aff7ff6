package io.torchstore.controller.raft;

import io.grpc.Channel;
import java.util.Optional;
import java.util.Set;
import java.util.concurrent.ConcurrentHashMap;
import org.jspecify.annotations.Nullable;

/** A span of time in which this member takes one member, perhaps itself, to be the leader. */
public final class LeaderEpoch {
  final long term;
  final int leader;
  private final @Nullable Channel toLeader;
  private final Set<Runnable> atEnd = ConcurrentHashMap.newKeySet();
  private volatile boolean ended;

  LeaderEpoch(long term, int leader, @Nullable Channel toLeader) {
    this.term = term;
    this.leader = leader;
    this.toLeader = toLeader;
  }

  public boolean isOwn() {
    return toLeader == null;
  }

  /** Empty if this member leads. */
  public Optional<Channel> toLeader() {
    return Optional.ofNullable(toLeader);
  }

  public boolean hasEnded() {
    return ended;
  }

  /** The action may run twice. Returns how to withdraw it. */
  public Runnable whenEnded(Runnable action) {
    atEnd.add(action);
    if (ended) {
      action.run();
    }
    return () -> atEnd.remove(action);
  }

  void end() {
    ended = true;
    atEnd.forEach(Runnable::run);
  }
}
