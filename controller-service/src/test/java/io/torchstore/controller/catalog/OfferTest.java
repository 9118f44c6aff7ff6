package io.torchstore.controller.catalog;

import static io.torchstore.controller.catalog.Store.KEY;
import static io.torchstore.controller.catalog.Store.assertRefused;
import static io.torchstore.controller.catalog.Store.keyNamed;
import static io.torchstore.wire.ErrorCode.INVALID_INPUT;
import static io.torchstore.wire.ErrorCode.KEY_NOT_FOUND;
import static io.torchstore.wire.ErrorCode.PUT_ABORTED;
import static org.assertj.core.api.Assertions.assertThat;

import org.junit.jupiter.api.Test;

class OfferTest {
  private final Store store = new Store(4);

  private Attempt offer(String writer) {
    return store.lone(100).offeredBy(writer).open();
  }

  @Test
  void offerCommitsWithItsOpenAndTakesNoMemory() {
    Attempt offer = offer("writer");

    assertThat(store.newest().pieces()).containsExactly(offer.piece());
    assertThat(store.freePages()).isEqualTo(4);
    assertThat(store.catalog.volumes()).hasSize(1);

    store.delete(KEY);
    assertThat(store.freePages()).isEqualTo(4);
    assertThat(store.ordered).isEmpty();
  }

  @Test
  void repeatedOpenGetsTheSameAnswerAndPublishesNothing() {
    Attempt offer = offer("writer");
    var first = new Outcome.Opened(offer.version(), offer.piece());

    assertThat(offer.tryOpen()).isEqualTo(first);
    store.retract(KEY, "writer");
    assertThat(offer.tryOpen()).isEqualTo(first);
    assertThat(store.published).hasSize(1);
  }

  @Test
  void offerGoesAsSoonAsItIsNotTheNewestAndDoesNotCountAsKept() {
    long stored = store.lone(1).put();
    offer("writer");
    long second = offer("writer").version();
    assertThat(store.numbers()).containsExactly(stored, second);

    long last = store.lone(1).put();
    assertThat(store.numbers()).containsExactly(stored, last);
  }

  @Test
  void overtakenOfferIsNeverListed() {
    store.rank(0).step(1).offeredBy("a").open();
    long later = store.lone(1).put();

    store.rank(1).step(1).offeredBy("b").open();

    assertThat(store.numbers()).containsExactly(later);
  }

  @Test
  void offerCannotBePinned() {
    long version = offer("writer").version();

    assertRefused(INVALID_INPUT, () -> store.pin(version, true), "cannot be pinned", "direct_rdma");
  }

  @Test
  void retractLeavesTheKeyWithOnlyItsPinnedVersions() {
    long pinned = store.lone(1).put();
    store.pin(pinned, true);
    store.lone(1).put();
    offer("writer");

    store.retract(KEY, "writer");

    assertThat(store.numbers()).containsExactly(pinned);
    assertRefused(KEY_NOT_FOUND, store::newest);
  }

  @Test
  void retractTouchesOnlyThatWritersOfferOfThatKeyAndAppliesOnce() {
    var retract = new Command.Retract("once", KEY, "writer", 1);
    store.apply(retract).orThrow();
    long version = offer("writer").version();

    store.apply(retract).orThrow();
    store.retract(KEY, "another");
    store.retract(keyNamed("other"), "writer");
    store.apply(new Command.Retract(store.newId(), KEY, "writer", 2)).orThrow();

    assertThat(store.numbers()).containsExactly(version);
  }

  @Test
  void offeredAndStoredPiecesFormOneVersionThatGoesWithTheOffer() {
    Attempt offered = store.rank(0).step(1).offeredBy("writer").open();
    assertThat(store.published).isEmpty();
    store.rank(1).step(1).put();
    assertThat(store.newest().pieces()).hasSize(2);
    assertThat(store.freePages()).isEqualTo(3);

    offered.die();

    assertThat(store.numbers()).isEmpty();
    assertThat(store.freePages()).isEqualTo(4);
  }

  @Test
  void openVersionIsDroppedWhenItsOfferIsRetractedOrItsWriterDies() {
    store.rank(0).step(1).offeredBy("writer").open();
    store.retract(KEY, "writer");
    assertRefused(PUT_ABORTED, () -> store.rank(1).step(1).put(), "retracted");

    store.rank(0).step(2).offeredBy("writer").open().die();
    assertRefused(PUT_ABORTED, () -> store.rank(1).step(2).put(), "died");
  }

  @Test
  void offersOfOneBoxMustHaveTheSameSamples() {
    Shard whole = Shard.whole(2);
    store.rank(0).step(1).holding(whole).offeredBy("a", new Checksums.Sample(1, 0, 7)).open();
    Attempt other =
        store.rank(1).step(1).holding(whole).offeredBy("b", new Checksums.Sample(1, 0, 8));

    assertRefused(INVALID_INPUT, other::open, "different values");
    assertRefused(INVALID_INPUT, other::open, "different values");
    assertThat(store.freed).hasSize(2);
  }

  @Test
  void offerCannotPassForAVolume() {
    assertRefused(INVALID_INPUT, () -> offer("v0"), "volume v0");
  }
}
