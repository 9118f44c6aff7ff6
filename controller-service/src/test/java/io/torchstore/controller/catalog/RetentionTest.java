package io.torchstore.controller.catalog;

import static io.torchstore.controller.catalog.Store.KEY;
import static io.torchstore.controller.catalog.Store.assertRefused;
import static io.torchstore.controller.catalog.Store.keyNamed;
import static io.torchstore.wire.ErrorCode.KEY_NOT_FOUND;
import static io.torchstore.wire.ErrorCode.PUT_ABORTED;
import static io.torchstore.wire.ErrorCode.VERSION_EVICTED;
import static org.assertj.core.api.Assertions.assertThat;

import io.torchstore.controller.catalog.CatalogStats.Removal;
import java.util.List;
import java.util.Map;
import java.util.OptionalLong;
import java.util.stream.IntStream;
import java.util.stream.Stream;
import org.junit.jupiter.api.Test;

class RetentionTest {
  private final Store store = new Store(16);

  private Version numbered(long number) {
    return store.catalog.locate(KEY, OptionalLong.of(number));
  }

  @Test
  void memoryStaysFlatOverFiftyVersions() {
    var numbers = Stream.generate(() -> store.lone(1).put()).limit(50).toList();

    assertThat(store.numbers()).isEqualTo(numbers.subList(48, 50));
    assertThat(store.freePages()).isEqualTo(14);
    assertRefused(VERSION_EVICTED, () -> numbered(numbers.getFirst()));
    assertRefused(KEY_NOT_FOUND, () -> numbered(numbers.getLast() + 1));
  }

  @Test
  void statsTellsAVersionThatMadeRoomFromOneThatWasTooOld() {
    IntStream.range(0, 3).forEach(_ -> store.lone(1).put());
    assertThat(store.catalog.stats().removals()).isEqualTo(Map.of(Removal.RETENTION, 1L));

    store.lone(15).open();

    assertThat(store.catalog.stats())
        .isEqualTo(
            new CatalogStats(
                1, 1, 1, 1, 0, 0, 0, Map.of(Removal.RETENTION, 1L, Removal.SPACE, 1L)));
  }

  @Test
  void pinnedVersionOutlastsRetentionUntilItIsUnpinned() {
    long pinned = store.lone(1).put();
    store.pin(pinned, true);
    IntStream.range(0, 5).forEach(_ -> store.lone(1).put());
    assertThat(store.numbers()).hasSize(3).startsWith(pinned);

    store.pin(pinned, false);

    assertThat(store.numbers()).hasSize(2).doesNotContain(pinned);
  }

  @Test
  void repeatedPinDoesNotUndoALaterUnpin() {
    long version = store.lone(1).put();
    var pin = new Command.Pin("request", KEY, version, true);
    store.apply(pin).orThrow();
    store.pin(version, false);

    store.apply(pin).orThrow();

    assertThat(store.newest().pinned()).isFalse();
  }

  @Test
  void ttlCountsFromTheCommit() {
    Attempt put = store.lone(1).ttlMillis(100).open();
    store.pass(500);
    put.seal();
    assertThat(store.catalog.nextDeadlineMillis()).isEqualTo(store.nowMillis + 100);

    store.pass(99);
    assertThat(store.numbers()).containsExactly(put.version());
    store.pass(1);
    assertThat(store.numbers()).isEmpty();
    assertThat(store.catalog.nextDeadlineMillis()).isEqualTo(Long.MAX_VALUE);
  }

  @Test
  void clockThatStepsBackDoesNotShortenATtl() {
    store.pass(-5000);
    long version = store.lone(1).ttlMillis(100).put();

    store.pass(5000);

    assertThat(store.numbers()).containsExactly(version);
  }

  @Test
  void olderVersionNeverTakesThePlaceOfAnExpiredOne() {
    long pinned = store.lone(1).put();
    store.pin(pinned, true);
    store.lone(1).put();
    store.lone(1).ttlMillis(100).put();

    store.pass(100);

    assertRefused(KEY_NOT_FOUND, store::newest);
    assertThat(store.numbers()).containsExactly(pinned);
  }

  @Test
  void expiryOfAnOlderVersionLeavesTheNewest() {
    store.lone(1).ttlMillis(100).put();
    long newest = store.lone(1).put();

    store.pass(100);

    assertThat(store.numbers()).containsExactly(newest);
  }

  @Test
  void pinHoldsATtlOff() {
    long version = store.lone(1).ttlMillis(100).put();
    store.pin(version, true);
    store.pass(1000);
    assertThat(store.newest().number()).isEqualTo(version);

    store.pin(version, false);
    store.pass(0);

    assertThat(store.numbers()).isEmpty();
  }

  @Test
  void deleteFreesPinnedAndOpenVersionsToo() {
    store.pin(store.lone(1).put(), true);
    store.lone(1).put();
    Attempt writing = store.lone(1).open();

    store.delete(KEY);

    assertThat(store.freePages()).isEqualTo(16);
    assertRefused(PUT_ABORTED, writing::seal, "the key was deleted");
  }

  @Test
  void deleteThatNamesAMissingKeyDeletesNothing() {
    long version = store.lone(1).put();

    Outcome outcome =
        store.apply(new Command.Delete("request", List.of(KEY, keyNamed("absent")), false));

    assertRefused(KEY_NOT_FOUND, outcome::orThrow);
    assertThat(store.numbers()).containsExactly(version);
  }

  @Test
  void repeatedDeleteSucceedsAndSparesALaterPut() {
    var delete = new Command.Delete("request", List.of(KEY), false);
    store.lone(1).put();
    store.apply(delete).orThrow();
    store.apply(delete).orThrow();
    long later = store.lone(1).put();

    store.apply(delete).orThrow();

    assertThat(store.numbers()).containsExactly(later);
  }
}
