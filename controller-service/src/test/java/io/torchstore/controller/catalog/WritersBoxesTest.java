package io.torchstore.controller.catalog;

import static io.torchstore.controller.catalog.Store.PAGE;
import static io.torchstore.controller.catalog.Store.assertRefused;
import static io.torchstore.wire.ErrorCode.INVALID_INPUT;
import static io.torchstore.wire.ErrorCode.PUT_ABORTED;
import static org.assertj.core.api.Assertions.assertThat;

import org.junit.jupiter.api.Test;
import org.junit.jupiter.params.ParameterizedTest;
import org.junit.jupiter.params.provider.CsvSource;

class WritersBoxesTest {
  private final Store store = new Store(16);

  private Attempt replica(int rank) {
    return store.rank(rank).step(1).holding(Shard.whole(3));
  }

  private static Checksums.Sample checksum(int value) {
    return new Checksums.Sample(1, 0, value);
  }

  @Test
  void replicasAreStoredOnceButAllMustCheckIn() {
    Attempt first = replica(1).open().seal();
    Attempt second = replica(0).open();
    assertThat(store.published).isEmpty();

    second.seal();

    assertThat(first.piece().skipped().isEmpty()).isTrue();
    assertThat(second.piece().skipped().get(0)).isTrue();
    assertThat(store.newest().dataBytes()).isEqualTo(3 * PAGE);
    assertThat(store.freePages()).isEqualTo(13);
  }

  @Test
  void rankThatFailedStillStoresTheBoxThatOthersSkipped() {
    Attempt failed = replica(0).open();
    replica(1).put();
    failed.abandon();

    replica(0).put();

    assertThat(store.newest().dataBytes()).isEqualTo(3 * PAGE);
  }

  @Test
  void replicasWithEqualChecksumsCommit() {
    replica(0).open().seal(checksum(7));
    replica(1).open().seal(checksum(7));

    assertThat(store.published).hasSize(1);
  }

  @Test
  void replicasWithDifferentChecksumsDropTheVersion() {
    replica(0).open().seal(checksum(7));
    Attempt second = replica(1).open();

    assertRefused(
        INVALID_INPUT,
        () -> second.seal(checksum(8)),
        "entry \"w\"",
        "ranks 0 and 1",
        "different values");

    assertThat(store.published).isEmpty();
    assertThat(store.freePages()).isEqualTo(16);
  }

  @Test
  void checksumsOfDifferentBoxesAreNotCompared() {
    store.rank(0).open().seal(checksum(7));
    store.rank(1).open().seal(checksum(8));

    assertThat(store.published).hasSize(1);
  }

  @ParameterizedTest
  @CsvSource({"0, 0", "2, 0", "-1, 0", "1, 1", "1, -1"})
  void sampleOfNoBoxIsRefused(int node, int box) {
    Attempt put = replica(0).open();

    assertRefused(INVALID_INPUT, () -> put.seal(new Checksums.Sample(node, box, 7)), "a sample's");
  }

  @Test
  void lastRankFindsAGapBeforeItCopies() {
    Attempt first = store.rank(0).holding(new Shard("w", 3, 0, 1)).open();

    assertRefused(INVALID_INPUT, store.rank(1).holding(new Shard("w", 3, 2, 1))::open, "gap");

    assertRefused(PUT_ABORTED, first::seal, "gap");
    assertThat(store.freePages()).isEqualTo(16);
  }

  @Test
  void rankWithAnotherShapeIsRefusedWithoutWaitingForTheRest() {
    store.rank(0, 3).put();

    assertRefused(
        INVALID_INPUT,
        store.rank(1, 3).holding(new Shard("w", 4, 1, 1))::open,
        "disagree on entry \"w\"");
  }

  @Test
  void pipelineStagesFormOneVersion() {
    store.rank(0).holding(new Shard("early", 1, 0, 1)).put();
    store.rank(1).holding(new Shard("late", 1, 0, 1)).put();

    assertThat(store.newest().dataBytes()).isEqualTo(2 * PAGE);
  }
}
