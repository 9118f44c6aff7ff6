package io.torchstore.controller.catalog;

import static io.torchstore.controller.catalog.Store.KEY;
import static io.torchstore.controller.catalog.Store.OPEN_TIMEOUT_MILLIS;
import static io.torchstore.controller.catalog.Store.assertRefused;
import static io.torchstore.wire.ErrorCode.INVALID_INPUT;
import static io.torchstore.wire.ErrorCode.PUT_ABORTED;
import static org.assertj.core.api.Assertions.assertThat;

import org.junit.jupiter.api.Test;

class SteppedGroupTest {
  private final Store store = new Store(16);

  @Test
  void ranksMeetByStepWhateverTheirOrder() {
    long first = store.rank(0).step(1).put();
    long second = store.rank(0).step(2).put();

    assertThat(store.rank(1).step(2).put()).isEqualTo(second);
    assertThat(store.rank(1).step(1).put()).isEqualTo(first);
    assertThat(store.newest().step()).hasValue(2);
  }

  @Test
  void restartedRunDoesNotCompleteTheVersionOfTheRunBefore() {
    store.rank(0).run("before").step(1).put();
    store.rank(1).run("after").step(1).put();
    assertThat(store.published).isEmpty();

    Attempt last = store.rank(0).run("after").step(1).open().seal();

    assertThat(store.newest().run()).isEqualTo("after");
    assertThat(store.newest().pieces()).startsWith(last.piece());
  }

  @Test
  void rankThatFailedMayPutItsStepAgain() {
    long version = store.rank(0).step(1).put();
    Attempt failed = store.rank(1).step(1).open();
    failed.abandon();

    Attempt retry = store.rank(1).step(1).open();
    assertRefused(PUT_ABORTED, failed::seal);
    retry.seal();

    assertThat(store.newest().number()).isEqualTo(version);
    assertThat(store.newest().pieces()).endsWith(retry.piece());
    assertThat(store.freed).containsExactly(failed.piece().id());
  }

  @Test
  void retryWithOtherBoxesIsRefused() {
    store.rank(0).step(1).put();
    store.rank(1).step(1).open().abandon();

    assertRefused(
        INVALID_INPUT,
        store.rank(1).step(1).holding(Shard.whole(2))::open,
        "other entries or boxes");
  }

  @Test
  void ranksThatDisagreeOnTheGroupsSizeAreRefused() {
    store.rank(0, 2).step(1).put();

    assertRefused(INVALID_INPUT, store.rank(1, 3).step(1)::open, "2 and 3");
  }

  @Test
  void writerThatDiesTakesItsVersionWithIt() {
    store.rank(0, 4).step(1).put();
    Attempt writing = store.rank(1, 4).step(1).open();

    store.rank(2, 4).step(1).open().die();

    assertThat(store.freePages()).isEqualTo(16);
    assertRefused(PUT_ABORTED, writing::seal, "rank 2 died");
    assertRefused(PUT_ABORTED, store.rank(3, 4).step(1)::open, "rank 2 died");
  }

  @Test
  void rankThatFinishesAndExitsHasDoneItsPart() {
    store.rank(0).step(1).open().seal().die();

    long version = store.rank(1).step(1).put();

    assertThat(store.newest().number()).isEqualTo(version);
  }

  @Test
  void openVersionTimesOutFromItsLastTouch() {
    store.rank(0, 3).step(1).put();
    store.pass(OPEN_TIMEOUT_MILLIS - 1);
    store.rank(1, 3).step(1).put();
    assertThat(store.catalog.nextDeadlineMillis()).isEqualTo(store.nowMillis + OPEN_TIMEOUT_MILLIS);
    store.pass(OPEN_TIMEOUT_MILLIS - 1);
    assertThat(store.freed).isEmpty();

    store.pass(1);

    assertThat(store.freePages()).isEqualTo(16);
    assertRefused(PUT_ABORTED, store.rank(2, 3).step(1)::open, "did not put in time");
  }

  @Test
  void rankThatComesAfterADeleteIsToldAndTheStepCanBePutAgain() {
    store.rank(0).step(1).put();
    store.delete(KEY);

    assertRefused(PUT_ABORTED, store.rank(1).step(1)::open, "the key was deleted");

    long again = store.putStep(1);
    assertThat(store.numbers()).containsExactly(again);
  }
}
