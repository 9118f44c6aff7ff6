package io.torchstore.controller.simulation;

import static io.torchstore.controller.simulation.Model.require;

import io.torchstore.protocol.StoreException;
import io.torchstore.wire.ErrorCode;
import java.util.Collection;
import java.util.HashMap;
import java.util.HashSet;
import java.util.LinkedHashMap;
import java.util.List;
import java.util.Map;
import java.util.Set;

/** The part of the model that knows who may put, from what writers asked and were told. */
final class Writers {
  private static final long NOT_YET = Long.MAX_VALUE;

  /**
   * A put that its writer heard to be open. It shows nothing once its key may have been deleted.
   */
  private record Answer(Write write, long at) {}

  /** What is known of one job. Times count events, and the maps are by rank. */
  private static final class Standing {
    long beganAt;

    /** By then it had put a step that could be fenced. */
    long placedAt = NOT_YET;

    long goneAt = NOT_YET;
    Answer successor;
    final Map<Integer, Write> highestSent = new HashMap<>();
    final Map<Integer, Write> highestOpened = new HashMap<>();
    final Set<Long> stepsThatDiffer = new HashSet<>();
  }

  long superseded;
  long disagreements;
  private final Model model;
  private final Map<Job, Standing> jobs = new LinkedHashMap<>();

  Writers(Model model) {
    this.model = model;
  }

  void begins(Write write) {
    Standing own = jobs.computeIfAbsent(write.job(), _ -> new Standing());
    own.beganAt = own.beganAt == 0 ? write.beganAt() : own.beganAt;
    own.highestSent.merge(write.rank(), write, (last, _) -> isBelow(write, last) ? last : write);
    if (write.replica() > Rank.SAME_VALUE) {
      own.stepsThatDiffer.add(write.step());
    }
  }

  private static boolean isBelow(Write write, Write earlier) {
    return write.rollbacks() == earlier.rollbacks() && write.step() < earlier.step();
  }

  void opened(Write write, long version) {
    if (!model.isFenced(write)) {
      return;
    }
    Standing own = jobs.get(write.job());
    require(!isReplaced(own, write.beganAt()), "%s was taken after its successor's put", write);
    Write highest = own.highestOpened.get(write.rank());
    if (highest != null && isBelow(write, highest) && !model.mayBeDeleted(highest)) {
      require(
          model.isOvertaken(write, version), "%s was taken after step %d", write, highest.step());
    } else {
      own.highestOpened.put(write.rank(), write);
    }
    var answer = new Answer(write, model.now());
    own.placedAt = Math.min(own.placedAt, answer.at);
    for (Standing other : rivals(write.job())) {
      if (other.placedAt < own.beganAt && !isReplaced(other, answer.at)) {
        other.successor = answer;
      }
    }
  }

  private boolean isReplaced(Standing job, long at) {
    return job.successor != null
        && job.successor.at < at
        && !model.mayBeDeleted(job.successor.write);
  }

  private List<Standing> rivals(Job job) {
    return jobs.keySet().stream()
        .filter(other -> !other.equals(job) && other.run.key().equals(job.run.key()))
        .filter(other -> other.run.identity() != Job.Identity.NONE)
        .map(jobs::get)
        .toList();
  }

  void died(Job job) {
    Standing own = jobs.get(job);
    if (own != null && job.isGone()) {
      own.goneAt = model.now();
    }
  }

  /** No writer is turned away for nothing. */
  void refused(Write write, StoreException refusal) {
    Job job = write.job();
    Standing own = jobs.get(job);
    if (refusal.code() == ErrorCode.SUPERSEDED) {
      superseded++;
      require(
          isBelow(write, own.highestSent.get(write.rank()))
              || rivals(job).stream()
                  .anyMatch(other -> Math.min(other.placedAt, other.goneAt) > own.beganAt),
          "%s was superseded without cause: %s",
          write,
          refusal.getMessage());
    } else if (refusal.getMessage().contains("different values")) {
      disagreements++;
      require(own.stepsThatDiffer.contains(write.step()), "%s was said to differ", write);
    }
  }

  /** The writes are in rank order. */
  void published(Collection<Write> version) {
    Write first = version.iterator().next();
    require(
        !isReplaced(jobs.get(first.job()), model.now()),
        "%s was published over its successor",
        first);
    require(
        !version.stream().allMatch(model::isFenced)
            || version.stream()
                .allMatch(it -> it.replica() == 0 || it.replica() == first.replica()),
        "%s was published with replicas that differ",
        first);
  }
}
