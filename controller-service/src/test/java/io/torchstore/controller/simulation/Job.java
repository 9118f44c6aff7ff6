package io.torchstore.controller.simulation;

import io.torchstore.controller.catalog.KeyName;
import java.util.ArrayList;
import java.util.List;
import java.util.Map;
import java.util.NavigableMap;
import java.util.TreeMap;

/** One start of a run: its ranks, and what they all know of each step. */
final class Job {
  /** How it tells itself from other starts. A released client does not. */
  enum Identity {
    NONE,
    SHARED,
    PROCESSES
  }

  enum Kind {
    PLAIN(false, 0),
    DURABLE(true, 0),
    EXPIRING(false, 3000),
    DURABLE_EXPIRING(true, 6000),
    OFFERED(false, 0);

    final boolean durable;
    final long ttlMillis;

    Kind(boolean durable, long ttlMillis) {
      this.durable = durable;
      this.ttlMillis = ttlMillis;
    }
  }

  /**
   * What every start of a run has alike. Its steps are of the {@code kinds} in turn. If it {@code
   * alternates}, the entry that all ranks hold is the first one's alone at every other step.
   */
  record Run(
      KeyName key,
      String name,
      int size,
      Identity identity,
      List<Kind> kinds,
      boolean alternates,
      List<Volume> near) {}

  final Run run;
  final String start;
  final long bornMillis;
  final List<Rank> ranks = new ArrayList<>();
  int rollbacks;
  long rolledBackAt;
  private final NavigableMap<Long, Integer> takes = new TreeMap<>(Map.of(Long.MIN_VALUE, 0));

  Job(World world, Run run, long step) {
    this.run = run;
    start = world.newId();
    bornMillis = world.leader.nowMillis;
    for (int rank = 0; rank < run.size; rank++) {
      ranks.add(new Rank(world, this, rank, step));
    }
  }

  Kind kindOf(long step) {
    return run.kinds.get(Math.floorMod(step, run.kinds.size()));
  }

  int takeOf(long step) {
    return takes.floorEntry(step).getValue();
  }

  /** All its ranks load a checkpoint together. From that step on, the values are new. */
  void rollBack(long step, long at) {
    rollbacks++;
    rolledBackAt = at;
    takes.tailMap(step).clear();
    takes.put(step, rollbacks);
    ranks.forEach(rank -> rank.rollBack(step));
  }

  boolean isGone() {
    return ranks.stream().allMatch(rank -> rank.dead);
  }
}
