package io.torchstore.controller.catalog;

import static io.torchstore.controller.catalog.Store.KEY;
import static io.torchstore.controller.catalog.Store.assertRefused;
import static io.torchstore.wire.ErrorCode.PUT_ABORTED;
import static io.torchstore.wire.ErrorCode.STORE_FULL;
import static io.torchstore.wire.ErrorCode.UNAVAILABLE;
import static org.assertj.core.api.Assertions.assertThat;

import io.torchstore.wire.ErrorCode;
import org.junit.jupiter.api.Test;

class VolumeLossTest {
  private final Store store = new Store(4);

  private void restart() {
    store.away("v0", 1);
    store.register("v0", 2, 4);
  }

  @Test
  void volumeThatIsAwayGetsNoPieceUntilItIsBackWithAllThatItHad() {
    store.register("v1", 1, 4);
    Attempt before = store.lone(1).near("v0").open().seal();

    store.away("v0", 1);
    assertThat(store.lone(1).near("v0").open().piece().pool().volume()).isEqualTo("v1");

    store.register("v0", 1, 4);
    assertThat(store.catalog.isLost(before.piece())).isFalse();
    assertThat(store.freePages()).isEqualTo(3);
    assertThat(store.lone(1).near("v0").open().piece().pool().volume()).isEqualTo("v0");
  }

  @Test
  void putIsToldToWaitALittleWhenEveryVolumeIsAway() {
    store.away("v0", 1);

    assertThat(assertRefused(UNAVAILABLE, () -> store.lone(1).put(), "lost touch").patience())
        .isPositive();
  }

  @Test
  void successorMustWaitUntilItsPredecessorIsAwayAndIsNotTakenForIt() {
    assertThat(assertRefused(ErrorCode.INVALID_INPUT, () -> store.register("v0", 2, 4)).patience())
        .isPositive();

    restart();
    store.away("v0", 1);

    assertThat(store.catalog.isPresent("v0", 2)).isTrue();
    assertThat(store.catalog.isPresent("v0", 1)).isFalse();
  }

  @Test
  void lostPiecesAreNeitherCountedNorFreedAgainNorEvictedForRoom() {
    Attempt older = store.lone(2).open().seal();
    store.lone(2).put();

    restart();
    assertThat(store.catalog.isLost(older.piece())).isTrue();
    store.lone(4).key(Store.keyNamed("other")).put();
    assertRefused(STORE_FULL, () -> store.lone(1).put());

    store.delete(KEY);
    assertThat(store.freePages()).isZero();
    assertThat(store.ordered).isEmpty();
    assertThat(store.freed).hasSize(2);
  }

  @Test
  void openVersionWithALostPieceIsDropped() {
    store.rank(0).step(1).put();

    restart();

    assertRefused(PUT_ABORTED, () -> store.rank(1).step(1).put(), "volume v0 restarted");
    assertThat(store.freePages()).isEqualTo(4);
  }
}
