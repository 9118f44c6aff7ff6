package io.torchstore.controller.catalog;

import io.torchstore.controller.catalog.Run.Fate;
import io.torchstore.protocol.Limits;
import java.util.ArrayList;
import java.util.Comparator;
import java.util.LinkedHashMap;
import java.util.List;
import java.util.Optional;
import java.util.function.Consumer;
import java.util.function.Predicate;

/** Owns the runs that have put each key, and decides which start of its run a process is of. */
final class Runs {
  /** Beyond either of these, a key forgets the runs that have been silent longest. */
  private static final int RUNS_OF_A_KEY = 256;

  private static final int RANKS_OF_A_KEY = Limits.WRITERS;

  /** Beyond either of these, keys that have no version are forgotten, those left longest first. */
  private static final int KEYS = 65_536;

  private static final int RANKS = 4 * Limits.WRITERS;

  /** A key that is offered has no version between steps, and other keys may hold all the ranks. */
  private static final long BETWEEN_STEPS_MILLIS = 600_000;

  /** A key's runs that have put steps are in the order of their first. */
  final LinkedHashMap<KeyName, List<Run>> byKey = new LinkedHashMap<>();

  /** Told before a key's runs are handed out or forgotten. */
  Consumer<KeyName> beforeChange = _ -> {};

  private final Predicate<KeyName> isInUse;
  private final Fence.Discard discard;
  private long rankCount;

  Runs(Predicate<KeyName> isInUse, Fence.Discard discard) {
    this.isInUse = isInUse;
    this.discard = discard;
  }

  /** For a catalog that is being restored. */
  void restore(KeyName key, List<Run> runs) {
    byKey.put(key, runs);
    rankCount += ranksIn(runs);
  }

  /** Takes note of a put, and ends the start of its run that it follows, if any. */
  Run note(Put put, Instance instance, long nowMillis) {
    Writer writer = put.writer();
    Run run =
        find(put.key(), writer, instance.id())
            .or(() -> awaiting(put, instance, nowMillis))
            .orElseGet(() -> start(put, instance, nowMillis));
    run.size = writer.size();
    run.lastPutMillis = nowMillis;
    byKey.putLast(put.key(), of(put.key()));
    if (run.add(writer.rank(), new Run.Rank(instance.id()))) {
      rankCount++;
      forgetSomeKeys(nowMillis);
    }
    return run;
  }

  /** The start that has been waiting for a process which the key has not seen. */
  private Optional<Run> awaiting(Put put, Instance instance, long nowMillis) {
    Writer writer = put.writer();
    Run last = latest(put.key(), writer.run()).orElse(null);
    if (last == null || writer.size() == 1 || instance.isShared()) {
      return Optional.empty();
    }
    // A straggler was there when its own start first put, and the latest start was not.
    return of(put.key()).stream()
        .filter(run -> run.fate == Fate.RESTARTED && run.name.equals(last.name))
        .filter(run -> run.hasRoomFor(writer) && run.firstPutMillis < last.beganMillis)
        .filter(run -> instance.beganMillis(nowMillis) < run.firstPutMillis)
        .findFirst()
        .or(() ->
            Optional.of(last)
                .filter(run -> run.hasRoomFor(writer))
                .filter(run -> !instance.deadStart().equals(run.firstInstance)));
  }

  private Run start(Put put, Instance instance, long nowMillis) {
    String name = put.writer().run();
    List<Run> runs = byKey.computeIfAbsent(put.key(), _ -> new ArrayList<>(1));
    if (put.writer().size() > 1 && latest(put.key(), name).isPresent()) {
      runs.stream().filter(run -> run.name.equals(name)).forEach(run -> run.end(Fate.RESTARTED));
      discard.versions(
          put.key(),
          series -> series.run().equals(name),
          "run \"%s\" has been started again".formatted(name));
    }
    while (runs.size() >= RUNS_OF_A_KEY || (runs.size() > 1 && ranksIn(runs) > RANKS_OF_A_KEY)) {
      // Runs that only count their puts must not push out the one that fences the others.
      Run silent =
          runs.stream()
              .filter(run -> !run.leads())
              .min(Comparator.comparingLong(run -> run.lastPutMillis))
              .orElseThrow();
      runs.remove(silent);
      rankCount -= silent.ranks.size();
    }
    runs.add(new Run(name, instance.id(), instance.beganMillis(nowMillis), nowMillis));
    return runs.getLast();
  }

  /** Two for each rank that is added, so that the table shrinks to the keys in use. */
  private void forgetSomeKeys(long nowMillis) {
    for (int left = 2; left > 0 && (byKey.size() > KEYS || rankCount > RANKS); left--) {
      boolean isFull = byKey.size() > KEYS;
      beforeChange.accept(byKey.firstEntry().getKey());
      var eldest = byKey.pollFirstEntry();
      List<Run> runs = eldest.getValue();
      long idleSince = nowMillis - BETWEEN_STEPS_MILLIS;
      if (isInUse.test(eldest.getKey())
          || (!isFull && runs.stream().anyMatch(run -> run.lastPutMillis > idleSince))) {
        byKey.put(eldest.getKey(), runs);
      } else {
        rankCount -= ranksIn(runs);
      }
    }
  }

  private static long ranksIn(List<Run> runs) {
    return runs.stream().mapToLong(run -> run.ranks.size()).sum();
  }

  List<Run> of(KeyName key) {
    beforeChange.accept(key);
    return byKey.getOrDefault(key, List.of());
  }

  Optional<Run> find(KeyName key, Writer writer, String instance) {
    return of(key).reversed().stream().filter(run -> run.includes(writer, instance)).findFirst();
  }

  /** The last start of that name. */
  Optional<Run> latest(KeyName key, String name) {
    return of(key).reversed().stream()
        .filter(run -> run.name.equals(name) && run.fate != Fate.RESTARTED)
        .findFirst();
  }
}
