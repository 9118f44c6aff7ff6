package io.torchstore.controller.catalog;

import io.torchstore.protocol.layout.BlobId;
import java.util.BitSet;
import java.util.HashSet;
import java.util.Map;
import java.util.OptionalLong;
import java.util.Set;
import java.util.TreeMap;

/** One start of a writer or a group, as one key has seen it. Owns how far each rank has got. */
final class Run {
  /** snapshot.proto describes these and the next. */
  enum Fate {
    CURRENT,
    REPLACED,
    RESTARTED,
    RESTING
  }

  enum Course {
    FORWARD,
    ROLLED_BACK,
    BEHIND
  }

  /** One that is {@code afresh} has put no step since the key was deleted, and may put any. */
  record Rank(String instance, OptionalLong step, Course course, boolean afresh) {
    Rank(String instance) {
      this(instance, OptionalLong.empty(), Course.FORWARD, false);
    }

    Rank at(long next, Course way) {
      return new Rank(instance, OptionalLong.of(next), way, false);
    }
  }

  final String name;
  final String firstInstance;

  /** When the first instance began, and when it first put. */
  final long beganMillis;

  final long firstPutMillis;
  final Map<Integer, Rank> ranks = new TreeMap<>();
  int size;
  Fate fate = Fate.CURRENT;
  long lastPutMillis;

  /** The highest step that was put as a rollback since the run last went back. */
  long rollbackStep = Long.MIN_VALUE;

  /** By layout, for the last version that all ranks finished. */
  Map<BlobId, BitSet> exclusiveBoxes = Map.of();

  private Set<String> laterInstances = Set.of();

  Run(String name, String firstInstance, long beganMillis, long firstPutMillis) {
    this.name = name;
    this.firstInstance = firstInstance;
    this.beganMillis = beganMillis;
    this.firstPutMillis = firstPutMillis;
  }

  /** Returns whether the place was free. */
  boolean add(int place, Rank rank) {
    if (ranks.putIfAbsent(place, rank) != null) {
      return false;
    }
    if (!rank.instance.equals(firstInstance)) {
      // Most runs have one instance, and a million keys may each have a run.
      laterInstances = laterInstances.isEmpty() ? new HashSet<>() : laterInstances;
      laterInstances.add(rank.instance);
    }
    return true;
  }

  boolean includes(Writer writer, String instance) {
    return name.equals(writer.run())
        && (firstInstance.equals(instance) || laterInstances.contains(instance));
  }

  boolean awaitsRanks() {
    return ranks.size() < size;
  }

  /** Whether a process that it has not seen may be that rank of it. */
  boolean hasRoomFor(Writer writer) {
    return awaitsRanks() && !ranks.containsKey(writer.rank());
  }

  /** Whether its steps are the key's. */
  boolean leads() {
    return fate == Fate.CURRENT && ranks.values().stream().anyMatch(rank -> rank.step.isPresent());
  }

  void end(Fate how) {
    fate = how;
    exclusiveBoxes = Map.of();
  }

  /** Its key is deleted, so it may begin again at any step. A rollback under way goes on. */
  void rest() {
    if (fate == Fate.REPLACED || leads()) {
      end(Fate.RESTING);
      ranks.replaceAll((_, rank) -> new Rank(rank.instance, rank.step, rank.course, true));
    }
  }

  /**
   * Whether a rollback is the first of its group, and undoes a put. A slow rank may have nothing of
   * its own to undo, while a faster one has left its part of this very step.
   */
  boolean turnsBack(Rank rank, long step) {
    long own = rank.step.orElse(Long.MIN_VALUE);
    if (rank.course == Course.BEHIND) {
      return own > step;
    }
    if (own >= step) {
      return own > step || rank.course == Course.FORWARD;
    }
    return rollbackStep < step
        && ranks.values().stream().anyMatch(other -> other.step.orElse(Long.MIN_VALUE) >= step);
  }
}
