package io.torchstore.controller.catalog;

import static io.torchstore.controller.catalog.Store.KEY;
import static io.torchstore.controller.catalog.Store.OPEN_TIMEOUT_MILLIS;
import static io.torchstore.controller.catalog.Store.assertRefused;
import static io.torchstore.wire.ErrorCode.INVALID_INPUT;
import static io.torchstore.wire.ErrorCode.PUT_ABORTED;
import static io.torchstore.wire.ErrorCode.STORE_FULL;
import static io.torchstore.wire.ErrorCode.SUPERSEDED;
import static org.assertj.core.api.Assertions.assertThat;

import io.torchstore.wire.log.LogRecord;
import java.util.List;
import java.util.function.BiConsumer;
import java.util.stream.Stream;
import org.junit.jupiter.api.Test;
import org.junit.jupiter.params.ParameterizedTest;
import org.junit.jupiter.params.provider.MethodSource;

class SeveralPiecesTest {
  private final Store store = new Store(16);

  @Test
  void versionCommitsWithItsWritersLastPiece() {
    Attempt first = store.lone(1).metadata("{}").more().open().seal();
    Attempt second = first.next("x").more().open().seal();
    Attempt last = second.next("y").open();
    assertThat(store.published).isEmpty();
    assertThat(store.survivesASnapshot()).isTrue();

    last.seal();

    assertThat(store.published).hasSize(1);
    assertThat(store.newest().metadata()).isEqualTo("{}");
    assertThat(store.newest().pieces())
        .containsExactly(first.piece(), second.piece(), last.piece());
  }

  @Test
  void ranksMayEachPutAnyNumber() {
    Attempt first = store.rank(1).step(1).more().open().seal();
    Attempt alone = store.rank(0).step(1).open().seal();
    assertThat(store.published).isEmpty();
    assertThat(store.survivesASnapshot()).isTrue();

    Attempt last = first.next("x").open().seal();

    assertThat(store.newest().pieces()).containsExactly(alone.piece(), first.piece(), last.piece());
  }

  @Test
  void gapIsFoundAtTheLastPiece() {
    Attempt half = store.lone(1).holding(new Shard("w", 2, 0, 1)).more().open().seal();

    assertRefused(INVALID_INPUT, half.next("x")::open, "leave a gap");

    assertThat(store.freePages()).isEqualTo(16);
  }

  static Stream<BiConsumer<Store, Attempt>> failures() {
    return Stream.of(
        (_, sealed) -> sealed.abandon(),
        (_, sealed) -> sealed.die(),
        (_, sealed) -> sealed.next("x").abandon(),
        (_, sealed) -> sealed.next("x").open().abandon(),
        (_, sealed) -> sealed.next("x").more().open().die(),
        (_, sealed) -> sealed.next("x").open().trySeal(false),
        (store, _) -> store.delete(KEY),
        (store, _) -> store.pass(OPEN_TIMEOUT_MILLIS));
  }

  @ParameterizedTest
  @MethodSource("failures")
  void failureFreesEveryPieceAndTheNextPutBeginsAfresh(BiConsumer<Store, Attempt> failure) {
    for (Attempt first : List.of(store.lone(1), store.lone(1).step(1), store.rank(0).step(2))) {
      failure.accept(store, first.more().open().seal());

      assertThat(store.freePages()).isEqualTo(16);
      assertRefused(PUT_ABORTED, first.next("y")::open, "dropped");
    }
    assertThat(store.published).isEmpty();
    Attempt again = store.lone(1).step(1).more().open().seal();
    again.next("x").put();
    assertThat(store.newest().pieces()).hasSize(2).startsWith(again.piece());
  }

  @Test
  void countedRanksStayMatchedAfterOneHasFailed() {
    store.rank(0).more().open().seal().next("x").abandon();
    assertRefused(PUT_ABORTED, store.rank(1).more()::open);

    store.rank(0).more().open().seal().next("x").put();
    store.rank(1).put();

    assertThat(store.newest().pieces()).hasSize(3);
  }

  @Test
  void pieceFollowsOnlyASealedOneOfItsOwnStepAndOnlyOnce() {
    Attempt first = store.lone(1).step(1).more().open();
    assertRefused(INVALID_INPUT, first.next("x")::open, "must follow");
    first.seal();
    assertRefused(INVALID_INPUT, first.next("x").step(2)::open, "must follow");
    first.next("x").more().open();
    assertRefused(PUT_ABORTED, first.next("y")::open);
  }

  @Test
  void laterStepOfTheSameRunOvertakesItAndAnotherRunEndsIt() {
    Attempt slow = store.lone(1).by("a").step(1).more().open().seal();
    Attempt slower = store.lone(1).by("a").step(2).more().open().seal();
    store.lone(1).by("a").step(3).put();
    slow.next("x").put();
    assertThat(store.newest().step()).hasValue(3);

    store.lone(1).by("b").step(1).put();

    assertRefused(SUPERSEDED, slower.next("x")::open);
  }

  @Test
  void silentWritersPiecesYieldToALaterPutButNotToThemselves() {
    Attempt silent = store.lone(16).more().open().seal();
    assertRefused(STORE_FULL, silent.next("x")::open);

    store.lone(1).put();

    assertRefused(PUT_ABORTED, silent.next("x")::open);
  }

  @Test
  void catalogOfTheFirstFormatRefusesThemBeforeTheLog() {
    var record = LogRecord.newBuilder();
    record.getOpenBuilder().setClientId("c").getPutBuilder().setId("p").setMore(true);

    assertRefused(INVALID_INPUT, () -> Records.check(record.build(), 1), "upgraded");
    assertThat(((Command.Open) Records.command(record.build(), 1)).put().more()).isFalse();
  }
}
