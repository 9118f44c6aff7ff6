package io.torchstore.controller.simulation;

import static org.assertj.core.api.Assertions.assertThat;
import static org.assertj.core.api.Assertions.catchThrowable;

import java.util.LinkedHashMap;
import java.util.stream.LongStream;
import org.junit.jupiter.api.Test;
import org.junit.jupiter.params.ParameterizedTest;
import org.junit.jupiter.params.provider.CsvSource;

/** -Dtorchstore.seeds=12000 runs more seeds, and -Dtorchstore.seed=N replays one. */
class SimulationTest {
  private static final long SEEDS = 100;

  private static Model run(long seed, Bug bug) {
    var world = new World(seed, bug);
    try {
      world.run();
    } catch (RuntimeException | AssertionError failure) {
      throw new AssertionError(
          "-Dtorchstore.seed=%d: %s".formatted(seed, failure.getMessage()), failure);
    }
    return world.model;
  }

  @Test
  void promisesHoldThroughLostMessagesCrashesAndPauses() {
    Long only = Long.getLong("torchstore.seed");
    long seeds = Long.getLong("torchstore.seeds", SEEDS);
    var counts = new LinkedHashMap<String, Long>();
    for (long seed :
        only != null ? new long[] {only} : LongStream.rangeClosed(1, seeds).toArray()) {
      Model model = run(seed, Bug.NONE);
      counts.merge("versions acknowledged", model.acknowledgements, Long::sum);
      counts.merge("versions read", model.reads, Long::sum);
      counts.merge("survivors located", model.survivors, Long::sum);
      counts.merge("puts superseded", model.writers.superseded, Long::sum);
      counts.merge("puts that disagreed", model.writers.disagreements, Long::sum);
    }
    if (only == null) {
      System.out.printf("%d seeds: %s%n", seeds, counts);
      assertThat(counts.get("versions acknowledged")).isGreaterThan(5 * seeds);
      assertThat(counts.get("versions read")).isGreaterThan(5 * seeds);
      assertThat(counts.values()).allMatch(count -> count > seeds / 4);
    }
  }

  /**
   * A bug may break several promises, and must be seen to break this one. The search begins at a
   * seed that has caught it, which only saves time.
   */
  @ParameterizedTest
  @CsvSource({
    "NO_WAIT_FOR_REPLICAS, was acknowledged with piece, 1",
    "DELETE_APPLIES_TWICE, is missing, 2",
    "STEPS_MIX, a mixed version, 1",
    "SNAPSHOT_FORGETS, catalog differs, 3",
    "NO_SYNC, was acknowledged with piece, 1",
    "NO_CATCH_UP, leaked, 4",
    "NO_FENCE, after its successor, 31",
    "STARTS_MIX, a mixed version, 4",
    "STARTS_MIX, published over its successor, 125",
    "DEAD_START_LIVES_ON, superseded without cause, 7",
    "STEPS_GO_BACK, was taken after step, 2",
    "NO_ROLLBACK, superseded without cause, 1",
    "ROLLBACK_KEEPS_HALVES, a mixed version, 17",
    "SHORT_CHECKSUMS, replicas that differ, 1",
    "OMISSIONS_TRUSTED, replicas that differ, 16",
    "DURABLE_IS_EVICTED, after durable version, 2",
    "RETRACT_ERASES, after durable version, 2",
    "WRITTEN_TOO_SOON, after durable version, 20",
    "PLAIN_SURVIVOR_IS_MISSED, survived, 14",
    "WRITE_BEHIND_STARVES, write-behind got only, 14",
    "HEEDS_TOO_SOON, a released member, 1",
    "RAISE_FORGETS_DISKS, has not heard of a file, 14"
  })
  void plantedBugIsCaughtAndItsSeedReplaysIt(Bug bug, String symptom, long firstSeed) {
    for (long each = firstSeed; each < firstSeed + 20 * SEEDS; each++) {
      long seed = each;
      Throwable caught = catchThrowable(() -> run(seed, bug));
      if (caught != null && caught.getMessage().contains(symptom)) {
        assertThat(catchThrowable(() -> run(seed, bug))).hasMessage(caught.getMessage());
        return;
      }
    }
    throw new AssertionError("no seed caught it");
  }
}
