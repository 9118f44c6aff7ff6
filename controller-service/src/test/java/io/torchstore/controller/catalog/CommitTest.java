package io.torchstore.controller.catalog;

import static io.torchstore.controller.catalog.Store.KEY;
import static io.torchstore.controller.catalog.Store.OPEN_TIMEOUT_MILLIS;
import static io.torchstore.controller.catalog.Store.POOL;
import static io.torchstore.controller.catalog.Store.assertRefused;
import static io.torchstore.wire.ErrorCode.INVALID_INPUT;
import static io.torchstore.wire.ErrorCode.KEY_NOT_FOUND;
import static io.torchstore.wire.ErrorCode.PUT_ABORTED;
import static io.torchstore.wire.ErrorCode.STORE_REPLACED;
import static org.assertj.core.api.Assertions.assertThat;

import java.util.List;
import org.junit.jupiter.api.Test;

class CommitTest {
  private final Store store = new Store(16);

  @Test
  void versionAppearsOnlyWhenItsLastWriterSeals() {
    long before = store.putStep(1);
    Attempt second = store.rank(1).step(2).open().seal();
    Attempt first = store.rank(0).step(2).open();
    assertThat(store.newest().number()).isEqualTo(before);

    first.seal();

    assertThat(store.newest().step()).hasValue(2);
    assertThat(store.newest().pieces()).containsExactly(first.piece(), second.piece());
    assertThat(store.published)
        .extracting(Version::number)
        .containsExactly(before, first.version());
  }

  @Test
  void halfWrittenKeyIsToldApartFromAMissingOne() {
    assertRefused(KEY_NOT_FOUND, store::newest, "no such key");

    store.rank(0).put();

    assertRefused(KEY_NOT_FOUND, store::newest, "partially committed", "1 of 2 writers");
  }

  @Test
  void numbersNeverRepeatAfterADeleteOrAFailure() {
    long deleted = store.lone(1).put();
    store.delete(KEY);
    Attempt failed = store.lone(1).open();
    failed.abandon();

    assertThat(List.of(deleted, failed.version(), store.lone(1).put()))
        .isSorted()
        .doesNotHaveDuplicates();
  }

  @Test
  void overtakenVersionCanBeReadByNumberButIsNeverNewest() {
    Attempt slow = store.lone(1).open();
    long fast = store.lone(1).put();

    slow.seal();

    assertThat(store.numbers()).containsExactly(slow.version(), fast);
    assertThat(store.newest().number()).isEqualTo(fast);
    assertThat(store.published).hasSize(1);
  }

  @Test
  void overtakenVersionDoesNotBringAnExpiredKeyBack() {
    Attempt slow = store.lone(1).open();
    store.lone(1).ttlMillis(10).put();
    store.pass(10);

    slow.seal();

    assertRefused(KEY_NOT_FOUND, store::newest);
    assertThat(store.freePages()).isEqualTo(16);
  }

  @Test
  void metadataComesFromTheLowestRankThatGaveIt() {
    store.rank(2, 3).metadata("two").put();
    store.rank(1, 3).metadata("one").put();
    store.rank(0, 3).put();

    assertThat(store.newest().metadata()).isEqualTo("one");
  }

  @Test
  void repeatedOpenGetsTheSamePiece() {
    Attempt put = store.lone(1);

    Outcome first = put.tryOpen();

    assertThat(put.tryOpen()).isEqualTo(first);
    assertThat(store.freePages()).isEqualTo(15);
  }

  @Test
  void repeatedSealDoesNotStandInForAnotherRank() {
    store.rank(0).open().seal().seal();
    assertThat(store.published).isEmpty();

    store.rank(1).open().seal().seal();

    assertThat(store.published).hasSize(1);
  }

  @Test
  void openThatArrivesAfterItsPutEndedTakesNothing() {
    Attempt sealed = store.lone(1).open().seal();
    Attempt abandoned = store.lone(1);
    abandoned.abandon();

    assertRefused(INVALID_INPUT, sealed::open, "already finished");
    assertRefused(PUT_ABORTED, abandoned::open);
    assertThat(store.freePages()).isEqualTo(15);
  }

  @Test
  void abandonAfterALostReplyLeavesTheVersionCommitted() {
    Attempt put = store.lone(1).open().seal();

    put.abandon();

    assertThat(store.newest().number()).isEqualTo(put.version());
    assertThat(store.freed).isEmpty();
  }

  @Test
  void pieceThatTheVolumeNoLongerHoldsDoesNotCommit() {
    Attempt put = store.lone(1).open();

    assertRefused(PUT_ABORTED, put.trySeal(false)::orThrow, "lost its reservation");

    assertThat(store.freed).containsExactly(put.piece().id());
    assertThat(store.published).isEmpty();
  }

  @Test
  void storeKeepsItsFirstIdAndRefusesCallersOfAnother() {
    store.apply(
        new Command.Start(
            "later", new Settings(2, OPEN_TIMEOUT_MILLIS, 1, 0, 0, true), Records.FORMAT));

    assertThat(store.catalog.storeId()).isEqualTo("store");
    assertRefused(STORE_REPLACED, () -> store.catalog.checkStoreId("later"));
  }

  @Test
  void volumeMayRegisterAgainButAnotherMayNotTakeItsId() {
    store.lone(1).put();

    store.register(POOL.volume(), 1, 16);

    assertThat(store.freePages()).isEqualTo(15);
    assertRefused(INVALID_INPUT, () -> store.register(POOL.volume(), 2, 16), "another volume");
  }
}
