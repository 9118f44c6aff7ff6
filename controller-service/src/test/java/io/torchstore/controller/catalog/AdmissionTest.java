package io.torchstore.controller.catalog;

import static io.torchstore.controller.catalog.Store.PAGE;
import static io.torchstore.controller.catalog.Store.POOL;
import static io.torchstore.controller.catalog.Store.assertRefused;
import static io.torchstore.controller.catalog.Store.keyNamed;
import static io.torchstore.wire.ErrorCode.PUT_ABORTED;
import static io.torchstore.wire.ErrorCode.STORE_FULL;
import static org.assertj.core.api.Assertions.assertThat;

import io.torchstore.protocol.StoreException;
import java.util.HashMap;
import java.util.Random;
import java.util.stream.LongStream;
import org.junit.jupiter.api.Test;
import org.junit.jupiter.params.ParameterizedTest;
import org.junit.jupiter.params.provider.ValueSource;

class AdmissionTest {
  private static final KeyName OTHER = keyNamed("other");

  /** Twice the size of what two ranks put. */
  private final Store store = new Store(4);

  private static void assertMustWait(Attempt put) {
    assertThat(assertRefused(STORE_FULL, put::open).patience())
        .isEqualTo(StoreException.UNTIL_DEADLINE);
  }

  @Test
  void keyCanBeOverwrittenForeverInTwiceItsSize() {
    LongStream.rangeClosed(1, 20).forEach(store::putStep);

    assertThat(store.published).hasSize(20);
  }

  @Test
  void keysOwnOlderVersionYieldsBeforeThatOfAnother() {
    store.lone(1).key(OTHER).put();
    store.lone(1).key(OTHER).put();
    Attempt older = store.lone(1).open().seal();
    store.lone(1).put();

    store.lone(1).open();
    assertThat(store.freed).containsExactly(older.piece().id());

    store.lone(1).open();
    assertThat(store.catalog.versions(OTHER)).hasSize(1);
  }

  @Test
  void fullStoreSaysWhatHoldsTheSpace() {
    store.pin(store.lone(1).put(), true);
    store.lone(2).put();

    StoreException refusal = assertRefused(STORE_FULL, store.lone(2)::open);

    assertThat(refusal)
        .hasMessage(
            "it needs 8.0 KiB and volume v0 has 4.0 KiB free of 16.0 KiB (version 2 of \"policy\" is the newest, 8.0 KiB; version 1 of \"policy\" is pinned, 4.0 KiB). Give the volume more memory, or delete or unpin a version.");
    assertThat(refusal.patience()).isZero();
  }

  @Test
  void refusedPutEvictsNothingAndTakesNoNumber() {
    long older = store.lone(1).put();
    long newest = store.lone(2).put();

    assertRefused(STORE_FULL, store.lone(3)::open);

    assertThat(store.numbers()).containsExactly(older, newest);
    assertThat(store.freePages()).isOne();
    assertThat(store.lone(1).put()).isEqualTo(newest + 1);
  }

  @Test
  void putLargerThanAnyVolumeIsNotToldToWait() {
    store.lone(1).open();

    assertThat(assertRefused(STORE_FULL, store.lone(5)::open, "more memory.").patience()).isZero();
  }

  @Test
  void putWaitsForOneInFlightThatWillMakeWay() {
    store.lone(2).put();
    Attempt inFlight = store.lone(2).open();
    Attempt waiting = store.lone(2);
    assertMustWait(waiting);
    int waysMade = store.waysMade;

    inFlight.seal();

    assertThat(store.waysMade).isGreaterThan(waysMade);
    assertThat(waiting.put()).isEqualTo(store.newest().number());
  }

  @Test
  void newVolumeWakesAPutThatWaits() {
    store.lone(4).open();
    Attempt waiting = store.lone(1);
    assertMustWait(waiting);
    int waysMade = store.waysMade;

    store.register("v1", 1, 4);

    assertThat(store.waysMade).isGreaterThan(waysMade);
    assertThat(waiting.open().piece().pool().volume()).isEqualTo("v1");
  }

  @Test
  void rankThatRunsAheadWaitsRatherThanTakeTheSlowerRanksMemory() {
    store.putStep(0);
    store.rank(0).step(1).put();
    Attempt ahead = store.rank(0).step(2);

    assertMustWait(ahead);
    assertRefused(STORE_FULL, ahead::open, "4.0 KiB is kept for the slower ranks");

    store.rank(1).step(1).put();
    assertThat(ahead.put()).isEqualTo(store.rank(1).step(2).put());
  }

  @ParameterizedTest(name = "seed {0}")
  @ValueSource(longs = {1, 2, 3, 4, 5, 6, 7, 8})
  void ranksAtAnyPaceFinishEveryStepInASmallStore(long seed) {
    var random = new Random(seed);
    int size = 3;
    int steps = 30;
    var small = new Store(2L * size + random.nextInt(4));
    boolean stepped = seed % 2 == 0;
    int[] done = new int[size];
    var writing = new HashMap<Integer, Attempt>();
    for (int turn = 0; turn < 5000 && small.published.size() < steps; turn++) {
      int rank = random.nextBoolean() ? 0 : random.nextInt(size);
      Attempt put = writing.remove(rank);
      if (put != null) {
        put.seal();
        done[rank]++;
      } else if (done[rank] < steps) {
        put = stepped ? small.rank(rank, size).step(done[rank]) : small.rank(rank, size);
        if (put.tryOpen() instanceof Outcome.Refused(StoreException refusal)) {
          assertThat(refusal.patience())
              .as("seed %d: %s", seed, refusal)
              .isEqualTo(StoreException.UNTIL_DEADLINE);
        } else {
          writing.put(rank, put);
        }
      }
    }

    assertThat(small.published).as("seed %d", seed).hasSize(steps);
  }

  @Test
  void rankThatRunsAheadDoesNotDropItsOwnOvertakenVersion() {
    store.rank(0).put();
    store.lone(3).put();
    Attempt ahead = store.rank(0);

    assertMustWait(ahead);

    assertThat(store.freed).isEmpty();
  }

  @Test
  void restartedJobTakesTheMemoryOfTheHalfWrittenVersion() {
    store.putStep(1);
    Attempt orphan = store.rank(0).step(2).open().seal();

    store.rank(1).run("restarted").step(2).put();
    store.rank(0).run("restarted").step(2).put();

    assertThat(store.newest().run()).isEqualTo("restarted");
    assertThat(store.freed).containsExactly(orphan.piece().id());
    assertRefused(PUT_ABORTED, store.rank(1).step(2)::open, "needed its memory");
  }

  @Test
  void stepThatARankSkippedYieldsToTheNext() {
    store.putStep(1);
    store.rank(0).step(2).put();

    store.rank(1).step(3).put();
    store.rank(0).step(3).put();

    assertThat(store.newest().step()).hasValue(3);
  }

  @Test
  void volumeThatIsShortGetsOnlySupersededVersionsFreed() {
    store.lone(1).put();
    long newest = store.lone(1).put();

    store.apply(new Command.MakeRoom(POOL, 4 * PAGE)).orThrow();

    assertThat(store.numbers()).containsExactly(newest);
  }

  @Test
  void pieceStaysOnItsWritersNodeWhileThatHasRoom() {
    store.register("v1", 1, 100);

    assertThat(store.lone(3).near("v0").open().seal().piece().pool()).isEqualTo(POOL);
    assertThat(store.lone(3).near("v0").open().seal().piece().pool().volume()).isEqualTo("v1");
    assertThat(store.lone(3).near("v0").open().piece().pool()).isEqualTo(POOL);
  }
}
