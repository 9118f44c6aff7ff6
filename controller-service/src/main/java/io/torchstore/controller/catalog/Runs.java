package io.torchstore.controller.catalog;

import static java.util.Objects.requireNonNull;

import io.torchstore.controller.catalog.Run.Course;
import io.torchstore.controller.catalog.Run.Fate;
import io.torchstore.controller.catalog.Run.Rank;
import io.torchstore.protocol.StoreException;
import io.torchstore.wire.ErrorCode;
import java.util.ArrayList;
import java.util.LinkedHashMap;
import java.util.List;
import java.util.Optional;
import java.util.OptionalLong;
import java.util.function.Predicate;

/**
 * Fences writers. Owns the runs that have put each key: which one is current, which processes make
 * up each start of a group, and each rank's step.
 */
final class Runs {
  private static final int RUNS_OF_A_KEY = 256;

  /** Beyond this many, keys that have no version are forgotten, those left longest first. */
  private static final int KEYS = 65_536;

  /** Ends open versions so that they leave no trace for later puts to meet. */
  interface Discard {
    void versions(KeyName key, Predicate<Series> which, String reason);
  }

  final LinkedHashMap<KeyName, List<Run>> byKey = new LinkedHashMap<>();
  private final Predicate<KeyName> isInUse;
  private final Discard discard;

  Runs(Predicate<KeyName> isInUse, Discard discard) {
    this.isInUse = isInUse;
    this.discard = discard;
  }

  /**
   * Takes note of a put, ends what it replaces, and refuses it if it is superseded itself. One that
   * {@code isOvertaken} belongs to a version that can never be the newest.
   */
  void admit(Put put, Instance instance, boolean rollback, boolean isOvertaken, long nowMillis) {
    if (!instance.isKnown() || (put.step().isEmpty() && !put.isCounted())) {
      return;
    }
    Run run = runOf(put, instance, nowMillis);
    if (run.fate == Fate.RESTARTED) {
      throw superseded(
          "run \"%s\" has been started again, and this process is of an earlier start"
              .formatted(run.name));
    }
    if (put.step().isPresent()) {
      lead(put.key(), run);
      advance(run, put, rollback, isOvertaken);
    }
  }

  /** Takes note of a counted put that failed. One of an earlier start no longer counts. */
  boolean counts(Put put, Instance instance, long nowMillis) {
    return !instance.isKnown() || runOf(put, instance, nowMillis).fate != Fate.RESTARTED;
  }

  private Run runOf(Put put, Instance instance, long nowMillis) {
    Writer writer = put.writer();
    Run run = find(put.key(), writer, instance.id()).orElseGet(() -> enrol(put, instance));
    run.size = writer.size();
    run.lastPutMillis = nowMillis;
    run.ranks.putIfAbsent(
        writer.rank(), new Rank(instance.id(), OptionalLong.empty(), Course.FORWARD));
    byKey.putLast(put.key(), of(put.key()));
    return run;
  }

  /** For an instance that the key has not seen. */
  private Run enrol(Put put, Instance instance) {
    KeyName key = put.key();
    String name = put.writer().run();
    Optional<Run> last = latest(key, name).filter(_ -> put.writer().size() > 1);
    if (last.isPresent()) {
      Run run = last.get();
      if (run.hasRoomFor(put.writer())
          && !instance.shared()
          && !instance.deadStart().equals(run.firstInstance)) {
        return run;
      }
      run.fate = Fate.RESTARTED;
      discard.versions(
          key,
          series -> series.run().equals(name),
          "run \"%s\" has been started again".formatted(name));
    }
    forgetSomeKeys();
    List<Run> runs = byKey.computeIfAbsent(key, _ -> new ArrayList<>(1));
    if (runs.size() == RUNS_OF_A_KEY) {
      // Runs that only count their puts must not push out the one that fences the others.
      runs.remove(runs.stream().filter(each -> !isLeading(each)).findFirst().orElseThrow());
    }
    runs.add(new Run(name, instance.id()));
    return runs.getLast();
  }

  private static boolean isLeading(Run run) {
    return run.fate == Fate.CURRENT && run.hasSteps();
  }

  /** Two for each that is added, so that the table shrinks to the keys in use. */
  private void forgetSomeKeys() {
    for (int left = 2; left > 0 && byKey.size() >= KEYS; left--) {
      var eldest = byKey.pollFirstEntry();
      if (isInUse.test(eldest.getKey())) {
        byKey.put(eldest.getKey(), eldest.getValue());
      }
    }
  }

  /** A run's first step makes it the key's writer. */
  private void lead(KeyName key, Run run) {
    if (run.fate != Fate.CURRENT) {
      throw superseded(
          "%s has put a step of this key since this one began to, and so has replaced it"
              .formatted(
                  of(key).stream()
                      .filter(other -> isLeading(other) && !other.name.equals(run.name))
                      .findAny()
                      .filter(other -> !other.name.isEmpty())
                      .map(other -> "run \"%s\"".formatted(other.name))
                      .orElse("another writer")));
    }
    if (!run.hasSteps()) {
      of(key).stream().filter(Runs::isLeading).forEach(other -> other.fate = Fate.REPLACED);
      // What is left under a group's own name is its own, from before the key was deleted.
      discard.versions(
          key,
          series ->
              series.step().isPresent() && !(series.size() > 1 && series.run().equals(run.name)),
          "a later run has put a step");
    }
  }

  private void advance(Run run, Put put, boolean rollback, boolean isOvertaken) {
    int place = put.writer().rank();
    long step = put.step().getAsLong();
    Rank rank = requireNonNull(run.ranks.get(place));
    boolean turns = rollback && run.turnsBack(rank, step);
    if (turns) {
      run.ranks.replaceAll((_, other) -> other.at(step, Course.BEHIND));
      discard.versions(
          put.key(),
          series -> series.step().isPresent(),
          "its run has rolled back to step %d".formatted(step));
    }
    long last = rank.step().orElse(Long.MIN_VALUE);
    if (turns || (rollback && rank.course() == Course.BEHIND)) {
      run.ranks.put(place, rank.at(step, Course.ROLLED_BACK));
    } else if (rank.course() == Course.BEHIND) {
      throw superseded(
          "another rank has rolled the run back to step %d, and this put does not say that it has too"
              .formatted(last));
    } else if (step > last || rank.step().isEmpty()) {
      run.ranks.put(place, rank.at(step, Course.FORWARD));
    } else if (step < last && !isOvertaken) {
      throw superseded(
          ("step %d would follow step %d of the same run. If the run has gone back to a checkpoint,"
                  + " say so with the option rollback.")
              .formatted(step, last));
    }
  }

  static StoreException superseded(String reason) {
    return new StoreException(ErrorCode.SUPERSEDED, reason);
  }

  private List<Run> of(KeyName key) {
    return byKey.getOrDefault(key, List.of());
  }

  Optional<Run> find(KeyName key, Writer writer, String instance) {
    return of(key).reversed().stream().filter(run -> run.includes(writer, instance)).findFirst();
  }

  /** The last start of that name. */
  Optional<Run> latest(KeyName key, String name) {
    return of(key).reversed().stream().filter(run -> run.name.equals(name)).findFirst();
  }

  void forget(KeyName key) {
    byKey.remove(key);
  }
}
