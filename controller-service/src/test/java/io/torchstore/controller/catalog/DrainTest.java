package io.torchstore.controller.catalog;

import static io.torchstore.controller.catalog.Store.KEY;
import static io.torchstore.controller.catalog.Store.PAGE;
import static io.torchstore.controller.catalog.Store.keyNamed;
import static org.assertj.core.api.Assertions.assertThat;

import io.torchstore.controller.placement.Pool;
import org.junit.jupiter.api.BeforeEach;
import org.junit.jupiter.api.Test;

class DrainTest {
  private static final Pool OTHER = new Pool("v1", "");

  private final Store store = new Store(4);
  private Piece piece;

  @BeforeEach
  void putOnePiece() {
    piece = store.lone(2).open().seal().piece();
    store.register("v1", 1, 4);
  }

  private void drain(boolean draining) {
    store.apply(new Command.Drain(store.newId(), "v0", draining)).orThrow();
  }

  private void report(Move move, String failure) {
    store.apply(new Command.Adopted(move.id(), move.piece().id(), failure)).orThrow();
  }

  private long freePagesOfOther() {
    return store.catalog.freeBytes(OTHER) / PAGE;
  }

  @Test
  void sourceFreesAPieceOnlyOnceTheTargetHasIt() {
    drain(true);
    assertThat(store.catalog.homesOf(piece)).containsExactly(Store.POOL);
    assertThat(store.ordered).isEmpty();
    assertThat(freePagesOfOther()).isEqualTo(2);

    report(store.moves.getFirst(), "");
    report(store.moves.getFirst(), "");

    assertThat(store.catalog.homesOf(piece)).containsExactly(OTHER);
    assertThat(store.ordered).containsExactly(piece.id());
    assertThat(store.freePages()).isEqualTo(4);
    assertThat(store.lone(1).near("v0").open().piece().pool()).isEqualTo(OTHER);
  }

  @Test
  void pieceThatIsBeingWrittenMovesWhenItIsSealed() {
    Attempt writing = store.lone(1).key(keyNamed("b")).near("v0").open();
    drain(true);
    assertThat(store.moves).hasSize(1);

    writing.seal();

    assertThat(store.moves.getLast().piece()).isEqualTo(writing.piece());
  }

  @Test
  void failedMoveIsExplainedAndTriedAgainAfterAPause() {
    drain(true);
    report(store.moves.getFirst(), "it broke");
    assertThat(store.catalog.drainObstacle("v0")).contains("volume v1", "it broke");
    assertThat(freePagesOfOther()).isEqualTo(4);

    store.pass(store.catalog.nextDeadlineMillis() - store.nowMillis);

    assertThat(store.moves).hasSize(2);
  }

  @Test
  void reportOfAnAttemptThatWasCalledOffMovesNothing() {
    drain(true);
    drain(false);
    assertThat(store.catalog.belongsOn(piece.id(), "v1")).isFalse();
    drain(true);

    report(store.moves.getFirst(), "");

    assertThat(store.catalog.homesOf(piece)).containsExactly(Store.POOL);
    assertThat(store.catalog.belongsOn(piece.id(), "v1")).isTrue();
  }

  @Test
  void deleteInMidMoveReturnsTheMemoryOfBoth() {
    drain(true);
    store.delete(KEY);
    report(store.moves.getFirst(), "");

    assertThat(store.freePages()).isEqualTo(4);
    assertThat(freePagesOfOther()).isEqualTo(4);
  }

  @Test
  void targetThatRestartsIsSentThePieceAgain() {
    drain(true);
    store.away("v1", 1);
    store.register("v1", 2, 4);
    report(store.moves.getFirst(), "");

    assertThat(store.catalog.homesOf(piece)).containsExactly(Store.POOL);
    assertThat(store.catalog.movesTo("v1")).containsExactly(store.moves.getLast());
    assertThat(freePagesOfOther()).isEqualTo(2);
  }

  @Test
  void olderVersionsYieldToItButNeverTheNewest() {
    store.lone(1).key(keyNamed("b")).near("v1").put();
    store.lone(3).key(keyNamed("b")).near("v1").put();
    drain(true);
    assertThat(store.moves).isEmpty();
    assertThat(store.catalog.versions(keyNamed("b"))).hasSize(2);
    assertThat(store.catalog.drainObstacle("v0")).contains("needs 8.0 KiB", "Add a volume");

    store.lone(1).key(keyNamed("b")).put();

    assertThat(store.moves).hasSize(1);
    assertThat(store.catalog.versions(keyNamed("b"))).hasSize(1);
    assertThat(store.catalog.drainObstacle("v0")).isEmpty();
  }

  @Test
  void drainedVolumeIsForgottenWhenAwayAndStaysDrainedUnlessItRestarts() {
    drain(true);
    report(store.moves.getFirst(), "");
    store.away("v0", 1);
    assertThat(store.catalog.hasVolume("v0")).isFalse();

    store.register("v0", 1, 4);
    assertThat(store.catalog.isDraining("v0")).isTrue();

    store.away("v0", 1);
    store.register("v0", 2, 4);
    assertThat(store.catalog.isDraining("v0")).isFalse();
  }
}
