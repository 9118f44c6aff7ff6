package io.torchstore.controller.catalog;

import static io.torchstore.controller.catalog.Store.KEY;
import static io.torchstore.controller.catalog.Store.assertRefused;
import static io.torchstore.wire.ErrorCode.SUPERSEDED;
import static org.assertj.core.api.Assertions.assertThat;

import java.util.List;
import java.util.OptionalLong;
import org.junit.jupiter.api.AfterEach;
import org.junit.jupiter.api.Test;
import org.junit.jupiter.params.ParameterizedTest;
import org.junit.jupiter.params.provider.ValueSource;

class FencingTest {
  private final Store store = new Store(16);

  @AfterEach
  void allOfItIsSaved() {
    assertThat(store.survivesASnapshot()).isTrue();
  }

  private Attempt lone(String process, long step) {
    return store.lone(1).by(process).step(step);
  }

  private Attempt rank(int rank, String start, long step) {
    return store.rank(rank).by(start + rank).step(step);
  }

  private void both(String start, long step) {
    rank(0, start, step).put();
    rank(1, start, step).put();
  }

  private List<Long> steps() {
    return store.published.stream().map(version -> version.step().orElse(-1)).toList();
  }

  @Test
  void replacedWriterCannotPublishOverItsSuccessorThoughThatResumedLower() {
    lone("a", 9).put();
    lone("b", 6).put();

    assertRefused(SUPERSEDED, () -> lone("a", 10).put(), "has replaced it");
    assertRefused(SUPERSEDED, () -> lone("a", 2).rollingBack().put());
    lone("b", 7).put();

    assertThat(steps()).containsExactly(9L, 6L, 7L);
  }

  @Test
  void putThatWasUnderWayWhenItsWriterWasReplacedFailsAndLeavesNothing() {
    Attempt old = lone("a", 9).open();

    Attempt successor = lone("b", 6).open();

    assertRefused(SUPERSEDED, old::seal);
    successor.seal();
    assertThat(steps()).containsExactly(6L);
    assertThat(store.freePages()).isEqualTo(15);
  }

  @Test
  void stepMayRepeatButGoesBackOnlyOnPurpose() {
    lone("a", 5).put();
    lone("a", 5).put();
    assertRefused(SUPERSEDED, () -> lone("a", 4).put(), "step 4 would follow step 5", "rollback");

    lone("a", 2).rollingBack().put();
    lone("a", 3).put();

    assertThat(steps()).containsExactly(5L, 5L, 2L, 3L);
  }

  @Test
  void putsWithoutAStepNeitherFenceNorAreFenced() {
    lone("a", 1).put();
    store.lone(1).by("b").put();
    lone("a", 2).put();
    lone("c", 1).put();
    store.lone(1).by("a").put();

    assertThat(steps()).containsExactly(1L, -1L, 2L, 1L, -1L);
  }

  @Test
  void fenceOutlastsTheVersionsAndADeleteLetsAnyRunBeginAgain() {
    lone("a", 1).put();
    lone("b", 1).ttlMillis(5).put();
    store.pass(10);
    assertRefused(SUPERSEDED, () -> lone("a", 2).put());

    store.delete(KEY);

    assertThat(lone("a", 0).put()).isEqualTo(store.newest().number());
  }

  @Test
  void successorThatBeginsWithADeleteStillFencesTheRunBeforeIt() {
    lone("a", 9).put();
    store.delete(KEY);
    lone("b", 1).put();
    assertRefused(SUPERSEDED, () -> lone("a", 10).put());

    store.delete(KEY);
    lone("a", 11).put();
    lone("b", 0).put();

    assertRefused(SUPERSEDED, () -> lone("a", 12).put());
    assertThat(steps()).containsExactly(9L, 1L, 11L, 0L);
  }

  @Test
  void twoStartsDoNotMeetAfterADelete() {
    both("old", 1);
    both("new", 1);
    store.delete(KEY);

    rank(0, "new", 2).put();

    assertRefused(SUPERSEDED, () -> rank(1, "old", 2).put(), "started again");
  }

  @Test
  void stragglerOfAnEarlierStartNeitherJoinsNorReplacesTheNextOne() {
    rank(0, "old", 1).put();
    store.pass(60_000);
    rank(0, "new", 1).put();

    assertRefused(SUPERSEDED, () -> rank(1, "", 1).by("old1", 61_000).put(), "started again");
    rank(1, "new", 1).put();
    both("new", 2);

    assertThat(steps()).containsExactly(1L, 2L);
  }

  @Test
  void runThatPutsWhileTheFormatIsRaisedLosesNoStep() {
    store.rank(0).step(1).put();
    Attempt underWay = store.rank(0).step(2).open();
    store.pass(10);

    store.rank(1).by("1", 60_000).step(1).put();
    underWay.seal();
    store.rank(1).by("1", 60_000).step(2).put();

    assertThat(steps()).containsExactly(1L, 2L);
  }

  @Test
  void butALaterStartDoesNotFinishTheHalfThatAnUnfencedOneLeft() {
    store.rank(0).step(1).put();
    store.pass(10);

    Attempt second = rank(1, "new", 1).open().seal();
    Attempt first = rank(0, "new", 1).open().seal();

    assertThat(store.newest().pieces()).containsExactly(first.piece(), second.piece());
  }

  @Test
  void zombieThatGoesOnPuttingStaysFencedThroughAnyNumberOfLaterRuns() {
    lone("zombie", 1).put();

    for (int run = 0; run < 300; run++) {
      store.pass(1);
      lone("run" + run, 1).put();
      assertRefused(SUPERSEDED, () -> lone("zombie", 2).put());
    }

    assertThat(store.catalog.puts.runs.of(KEY)).hasSize(256);
  }

  @Test
  void ranksThatAreRememberedAreBoundedForAKeyAndForKeysThatHaveGone() {
    Runs runs = store.catalog.puts.runs;
    for (int start = 0; start < 100; start++) {
      enrol(KEY, "start" + start, store.nowMillis);
    }
    assertThat(runs.of(KEY)).hasSize(17);

    for (int key = 0; key < 100; key++) {
      enrol(Store.keyNamed("step" + key), "last", store.nowMillis + key * 60_000L);
    }
    assertThat(runs.byKey).hasSize(64).containsKey(Store.keyNamed("step99"));
  }

  private void enrol(KeyName key, String start, long nowMillis) {
    for (int rank = 0; rank < 4096; rank++) {
      var put = new Put("", key, new Writer("run", rank, 4096), OptionalLong.empty(), "", false);
      store.catalog.puts.runs.note(put, new Instance(start, OptionalLong.empty(), ""), nowMillis);
    }
  }

  @Test
  void eachKeyHasItsOwnWriter() {
    lone("a", 1).put();
    lone("b", 1).key(Store.keyNamed("critic")).put();

    assertThat(lone("a", 2).put()).isEqualTo(store.newest().number());
  }

  @Test
  void restartUnderTheSameNameDoesNotFinishTheHalfThatTheLastStartLeft() {
    both("old", 1);
    rank(0, "old", 2).put();

    Attempt second = rank(1, "new", 2).open().seal();
    assertThat(steps()).containsExactly(1L);
    assertRefused(SUPERSEDED, () -> rank(1, "old", 2).put(), "started again");
    Attempt first = rank(0, "new", 2).open().seal();

    assertThat(store.newest().pieces()).containsExactly(first.piece(), second.piece());
  }

  @Test
  void norWhenRanksCountTheirPuts() {
    store.rank(0).by("old0").put();
    store.rank(1).by("old1").put();
    store.rank(0).by("old0").open().die();

    Attempt second = store.rank(1).by("new1").open().seal();
    store.rank(1).by("old1").abandon();
    Attempt first = store.rank(0).by("new0").open().seal();

    assertThat(store.newest().pieces()).containsExactly(first.piece(), second.piece());
  }

  @Test
  void ranksThatAllFindTheLastStartDeadMakeOneNewStart() {
    store.rank(0, 3).by("old0").step(1).put();
    assertThat(store.catalog.forming(KEY, new Writer("run", 1, 3), "new1", store.nowMillis + 1))
        .map(Forming::firstInstance)
        .hasValue("old0");

    store.rank(1, 3).by(new Instance("new1", OptionalLong.of(0), "old0")).step(1).put();
    store.rank(2, 3).by(new Instance("new2", OptionalLong.of(0), "old0")).step(1).put();
    assertThat(store.published).isEmpty();
    store.rank(0, 3).by("new0").step(1).put();

    assertThat(steps()).containsExactly(1L);
    assertThat(store.freePages()).isEqualTo(13);
  }

  @Test
  void ranksThatNameTheirStartMeetOnlyThoseOfThatStart() {
    store.rank(0).by(new Instance("first", OptionalLong.empty(), "")).step(1).put();
    store.rank(1).by(new Instance("second", OptionalLong.empty(), "")).step(1).put();
    assertThat(store.published).isEmpty();

    store.rank(0).by(new Instance("second", OptionalLong.empty(), "")).step(1).put();

    assertThat(steps()).containsExactly(1L);
  }

  @Test
  void rollbackDropsTheHalvesOfBeforeItAndHoldsForEveryRank() {
    rank(1, "a", 3).put();
    both("a", 5);

    Attempt first = rank(0, "a", 3).rollingBack().open().seal();
    assertThat(steps()).containsExactly(5L);
    assertRefused(SUPERSEDED, () -> rank(1, "a", 6).put(), "rolled the run back to step 3");
    Attempt second = rank(1, "a", 3).rollingBack().open().seal();
    assertThat(store.newest().pieces()).containsExactly(first.piece(), second.piece());
    both("a", 4);

    assertThat(steps()).containsExactly(5L, 3L, 4L);
  }

  @ParameterizedTest
  @ValueSource(ints = {0, 1})
  void rollbackToTheStepThatOneRankHasLeftHalfDoneDoesNotFinishThatHalf(int firstBack) {
    both("a", 4);
    Piece undone = rank(0, "a", 5).open().seal().piece();

    rank(firstBack, "a", 5).rollingBack().put();
    rank(1 - firstBack, "a", 5).rollingBack().put();

    assertThat(steps()).containsExactly(4L, 5L);
    assertThat(store.newest().pieces()).doesNotContain(undone);
    assertThat(store.catalog.stats().openVersions()).isZero();
  }

  @Test
  void rollbackThatGoesForwardChangesNothingForASlowerRank() {
    for (int rank : List.of(0, 1)) {
      for (long step : List.of(1L, 2L, 3L)) {
        rank(rank, "a", step).rollingBack().put();
      }
    }

    assertThat(steps()).containsExactly(1L, 2L, 3L);
  }

  @Test
  void deleteDoesNotMakeARollbackThatIsTriedAgainASecondOne() {
    both("a", 5);
    rank(1, "a", 3).rollingBack().put();
    rank(0, "a", 3).rollingBack().open();
    store.delete(KEY);
    rank(1, "a", 4).put();

    rank(0, "a", 3).rollingBack().put();
    rank(0, "a", 4).put();

    assertThat(steps()).containsExactly(5L, 4L);
  }

  @Test
  void rollbackThatIsTriedAgainDoesNotUndoTheRanksThatFollowedIt() {
    both("a", 5);
    rank(0, "a", 3).rollingBack().open().abandon();
    rank(1, "a", 3).rollingBack().put();
    rank(1, "a", 4).put();

    rank(0, "a", 3).rollingBack().put();
    rank(0, "a", 4).put();

    assertThat(steps()).containsExactly(5L, 3L, 4L);
  }
}
