package io.torchstore.controller.catalog;

import io.torchstore.protocol.layout.BlobId;
import java.util.BitSet;
import java.util.Map;
import java.util.OptionalLong;
import java.util.TreeMap;

/** One start of a writer or a group, as one key has seen it. Owns how far each rank has got. */
final class Run {
  /** snapshot.proto describes these and the next. */
  enum Fate {
    CURRENT,
    REPLACED,
    RESTARTED
  }

  enum Course {
    FORWARD,
    ROLLED_BACK,
    BEHIND
  }

  record Rank(String instance, OptionalLong step, Course course) {
    Rank at(long next, Course way) {
      return new Rank(instance, OptionalLong.of(next), way);
    }
  }

  final String name;
  final String firstInstance;
  final Map<Integer, Rank> ranks = new TreeMap<>();
  int size;
  Fate fate = Fate.CURRENT;
  long lastPutMillis;

  /** By layout, for the last version that all ranks finished. */
  Map<BlobId, BitSet> exclusiveBoxes = Map.of();

  Run(String name, String firstInstance) {
    this.name = name;
    this.firstInstance = firstInstance;
  }

  boolean includes(Writer writer, String instance) {
    Rank own = ranks.get(writer.rank());
    return name.equals(writer.run())
        && ((own != null && own.instance.equals(instance))
            || ranks.values().stream().anyMatch(rank -> rank.instance.equals(instance)));
  }

  boolean awaitsRanks() {
    return ranks.size() < size;
  }

  /** Whether a process that it has not seen may be that rank of it. */
  boolean hasRoomFor(Writer writer) {
    return awaitsRanks() && !ranks.containsKey(writer.rank());
  }

  boolean hasSteps() {
    return ranks.values().stream().anyMatch(rank -> rank.step.isPresent());
  }

  /** Whether a put that may roll back is the first of its group to do so. */
  boolean turnsBack(Rank rank, long step) {
    if (rank.course == Course.BEHIND || rank.step.isEmpty() || rank.step.getAsLong() < step) {
      return false;
    }
    return rank.step.getAsLong() > step
        || (rank.course == Course.FORWARD
            && ranks.values().stream().anyMatch(other -> other.step.orElse(step) > step));
  }
}
