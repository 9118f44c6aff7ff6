package io.torchstore.controller.simulation;

import static org.assertj.core.api.Assertions.assertThat;
import static org.assertj.core.api.Assertions.catchThrowable;

import java.util.stream.LongStream;
import org.junit.jupiter.api.Test;
import org.junit.jupiter.params.ParameterizedTest;
import org.junit.jupiter.params.provider.CsvSource;

/** -Dtorchstore.seeds=100000 runs more seeds, and -Dtorchstore.seed=N replays one. */
class SimulationTest {
  private static final long SEEDS = 200;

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
    long acknowledgements = 0;
    long reads = 0;
    for (long seed :
        only != null ? new long[] {only} : LongStream.rangeClosed(1, seeds).toArray()) {
      Model model = run(seed, Bug.NONE);
      acknowledgements += model.acknowledgements;
      reads += model.reads;
    }
    if (only == null) {
      System.out.printf(
          "%d seeds: %d versions acknowledged, %d read%n", seeds, acknowledgements, reads);
      assertThat(Math.min(acknowledgements, reads)).as("progress").isGreaterThan(5 * seeds);
    }
  }

  @ParameterizedTest
  @CsvSource({
    "NO_WAIT_FOR_REPLICAS, was acknowledged with piece",
    "DELETE_APPLIES_TWICE, is missing",
    "STEPS_MIX, a mixed read",
    "SNAPSHOT_FORGETS, catalog differs",
    "NO_SYNC, was acknowledged with piece",
    "NO_CATCH_UP, leaked"
  })
  void plantedBugIsCaughtAndItsSeedReplaysIt(Bug bug, String symptom) {
    for (long each = 1; each <= 10 * SEEDS; each++) {
      long seed = each;
      Throwable caught = catchThrowable(() -> run(seed, bug));
      if (caught != null) {
        assertThat(caught).hasMessageContaining(symptom);
        assertThat(catchThrowable(() -> run(seed, bug))).hasMessage(caught.getMessage());
        return;
      }
    }
    throw new AssertionError("no seed caught it");
  }
}
