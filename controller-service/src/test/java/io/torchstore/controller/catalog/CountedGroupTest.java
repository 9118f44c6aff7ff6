package io.torchstore.controller.catalog;

import static io.torchstore.controller.catalog.Store.assertRefused;
import static io.torchstore.controller.catalog.Store.keyNamed;
import static io.torchstore.wire.ErrorCode.PUT_ABORTED;
import static org.assertj.core.api.Assertions.assertThat;

import java.util.stream.IntStream;
import java.util.stream.Stream;
import org.junit.jupiter.api.Test;

class CountedGroupTest {
  private final Store store = new Store(16);

  private void assertCountInDoubt() {
    for (int rank = 0; rank < 2; rank++) {
      assertThat(assertRefused(PUT_ABORTED, store.rank(rank)::open, "step=").patience()).isZero();
    }
  }

  private void assertRanksMeet() {
    long version = store.rank(0).put();
    assertThat(store.rank(1).put()).isEqualTo(version);
    assertThat(store.newest().number()).isEqualTo(version);
  }

  @Test
  void nthPutOfEachRankFormsTheNthVersion() {
    var ahead = Stream.generate(() -> store.rank(0).put()).limit(3).toList();
    var behind = Stream.generate(() -> store.rank(1).put()).limit(3).toList();

    assertThat(behind).isEqualTo(ahead);
    assertThat(store.published).extracting(Version::number).isEqualTo(ahead);
  }

  @Test
  void failureOnOneRankLeavesTheCountInDoubt() {
    store.rank(0).put();

    store.rank(1).open().abandon();

    assertCountInDoubt();
    assertThat(store.freePages()).isEqualTo(16);
  }

  @Test
  void failureBeforeOpeningCountsToo() {
    store.rank(0).put();

    store.rank(1).abandon();

    assertCountInDoubt();
  }

  @Test
  void rankThatNeverHeardOfItsSuccessLeavesTheCountInDoubt() {
    store.rank(0).put();

    store.rank(1).open().seal().abandon();

    assertThat(store.published).hasSize(1);
    assertCountInDoubt();
  }

  @Test
  void doubtBindsOnlyThatRunsCountedPutsOfThatKey() {
    store.rank(0).put();
    store.rank(1).abandon();

    store.putStep(1);
    for (int rank = 0; rank < 2; rank++) {
      store.rank(rank).run("next").put();
      store.rank(rank).key(keyNamed("other")).put();
    }

    assertThat(store.published).hasSize(3);
  }

  @Test
  void failureOnAllRanksClears() {
    Attempt first = store.rank(0).open();
    Attempt second = store.rank(1).open();

    first.abandon();
    second.abandon();

    assertRanksMeet();
  }

  @Test
  void repeatedAbandonCountsOnce() {
    Attempt failed = store.rank(0);
    failed.abandon();
    failed.abandon();
    store.rank(1).abandon();

    assertRanksMeet();
  }

  @Test
  void rankThatFailedWaitsUntilTheOthersHaveFailedToo() {
    store.rank(0).abandon();
    Attempt next = store.rank(0);
    assertThat(assertRefused(PUT_ABORTED, next::open, "step=").patience()).isPositive();
    int waysMade = store.waysMade;

    assertRefused(PUT_ABORTED, store.rank(1)::open, "rank 0 failed");

    assertThat(store.waysMade).isGreaterThan(waysMade);
    assertThat(next.put()).isEqualTo(store.rank(1).put());
  }

  @Test
  void lateRankDoesNotJoinTheVersionAfterItsOwn() {
    Attempt failed = store.rank(0).open();
    long following = store.rank(0).put();
    failed.abandon();

    assertRefused(PUT_ABORTED, store.rank(1)::open, "rank 0 failed");

    assertThat(store.rank(1).put()).isEqualTo(following);
  }

  @Test
  void doubtDropsEveryVersionOfARankThatIsThousandsOfPutsAhead() {
    var empty = new Shard("w", 1, 0, 0);
    int ahead = 6000;
    IntStream.range(0, ahead).forEach(_ -> store.rank(0).holding(empty).put());

    store.rank(1).abandon();

    assertThat(store.freed).hasSize(ahead);
    assertCountInDoubt();
  }
}
