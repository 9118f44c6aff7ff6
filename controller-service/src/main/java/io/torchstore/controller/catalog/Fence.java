package io.torchstore.controller.catalog;

import static java.util.Objects.requireNonNull;

import io.torchstore.controller.catalog.Run.Course;
import io.torchstore.controller.catalog.Run.Fate;
import io.torchstore.controller.catalog.Run.Rank;
import io.torchstore.protocol.StoreException;
import io.torchstore.wire.ErrorCode;
import java.util.List;
import java.util.function.Predicate;

/** Decides which run's steps a key takes, and in what order. */
record Fence(Runs runs, OpenVersions open, Discard discard) {
  /** Ends open versions so that they leave no trace for later puts to meet. */
  interface Discard {
    void versions(KeyName key, Predicate<Series> which, String reason);
  }

  /** Takes note of a put, ends what it replaces, and refuses it if it is superseded itself. */
  void admit(Put put, Instance instance, boolean rollback, long nowMillis) {
    if (!instance.isKnown() || (put.step().isEmpty() && !put.isCounted())) {
      return;
    }
    Run run = runs.note(put, instance, nowMillis);
    if (run.fate == Fate.RESTARTED) {
      throw superseded(
          "run \"%s\" has been started again, and this process is of an earlier start"
              .formatted(run.name));
    }
    if (put.step().isPresent()) {
      if (run.fate == Fate.REPLACED) {
        throw replaced(put.key(), run);
      }
      // A writer's later pieces belong to a step that has had its turn.
      if (put.isFirst()) {
        if (!run.leads()) {
          takeOver(put.key(), run);
        }
        advance(run, put, rollback);
      }
    }
  }

  /** Takes note of a counted put that failed. One of an earlier start no longer counts. */
  boolean counts(Put put, Instance instance, long nowMillis) {
    return !instance.isKnown() || runs.note(put, instance, nowMillis).fate != Fate.RESTARTED;
  }

  /** Steps begin afresh. The runs stay known, since a successor may well begin with a delete. */
  void deleted(KeyName key) {
    runs.of(key).forEach(Run::rest);
  }

  private StoreException replaced(KeyName key, Run run) {
    return superseded(
        "%s has put a step of this key since this one began to, and so has replaced it"
            .formatted(
                runs.of(key).stream()
                    .filter(other -> other.leads() && !other.name.equals(run.name))
                    .findAny()
                    .filter(other -> !other.name.isEmpty())
                    .map(other -> "run \"%s\"".formatted(other.name))
                    .orElse("another writer")));
  }

  /** A run replaces all that put their first step before it did. */
  private void takeOver(KeyName key, Run run) {
    List<Run> all = runs.of(key);
    if (run.fate != Fate.RESTING) {
      all.remove(run);
      all.add(run);
    }
    run.fate = Fate.CURRENT;
    for (Run earlier : all.subList(0, all.indexOf(run))) {
      if (earlier.leads()) {
        discardSteps(key, earlier, "a later run has put a step");
        earlier.end(Fate.REPLACED);
      } else if (earlier.fate == Fate.RESTING) {
        earlier.end(Fate.REPLACED);
      }
    }
    // What was opened unfenced, as before an upgrade, is this start's own unless it is older.
    open.of(key).stream()
        .filter(version -> version.series.size() > 1 && version.touchedMillis < run.beganMillis)
        .map(version -> version.series)
        .filter(series -> series.step().isPresent() && series.run().equals(run.name))
        .forEach(series -> discard.versions(key, series::equals, "its run was started again"));
  }

  private void advance(Run run, Put put, boolean rollback) {
    int place = put.writer().rank();
    long step = put.step().getAsLong();
    Rank rank = requireNonNull(run.ranks.get(place));
    long last = rank.step().orElse(Long.MIN_VALUE);
    if (rollback) {
      if (run.turnsBack(rank, step)) {
        run.ranks.replaceAll((_, other) -> other.at(step, Course.BEHIND));
        run.rollbackStep = step;
        discardSteps(put.key(), run, "its run has rolled back to step %d".formatted(step));
      }
      run.rollbackStep = Math.max(run.rollbackStep, step);
      run.ranks.put(place, rank.at(step, Course.ROLLED_BACK));
    } else if (rank.course() == Course.BEHIND) {
      throw superseded(
          "another rank has rolled the run back to step %d, and this put does not say that it has too"
              .formatted(last));
    } else if (step > last || rank.step().isEmpty()) {
      run.ranks.put(place, rank.at(step, Course.FORWARD));
    } else if (step < last && rank.afresh()) {
      run.ranks.put(place, rank.at(step, Course.FORWARD));
      run.rollbackStep = Math.min(run.rollbackStep, step);
    } else if (step == last) {
      run.ranks.put(place, rank.at(step, rank.course()));
    } else if (open.awaiting(put).filter(version -> version.overtaken).isEmpty()) {
      // One that is overtaken may still be finished, since it comes before the later steps.
      throw superseded(
          ("step %d would follow step %d of the same run. If the run has gone back to a checkpoint,"
                  + " say so with the option rollback.")
              .formatted(step, last));
    }
  }

  private void discardSteps(KeyName key, Run run, String reason) {
    discard.versions(
        key, series -> series.step().isPresent() && series.run().equals(run.name), reason);
  }

  static StoreException superseded(String reason) {
    return new StoreException(ErrorCode.SUPERSEDED, reason);
  }
}
