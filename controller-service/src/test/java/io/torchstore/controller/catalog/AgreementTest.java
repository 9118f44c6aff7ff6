package io.torchstore.controller.catalog;

import static io.torchstore.controller.catalog.Store.KEY;
import static io.torchstore.controller.catalog.Store.assertRefused;
import static io.torchstore.wire.ErrorCode.INVALID_INPUT;
import static io.torchstore.wire.ErrorCode.PUT_ABORTED;
import static org.assertj.core.api.Assertions.assertThat;

import java.util.BitSet;
import java.util.List;
import org.junit.jupiter.api.Test;

class AgreementTest {
  private static final BitSet FIRST_BOX = BitSet.valueOf(new long[] {1});

  private final Store store = new Store(16);

  private Attempt rank(int rank, long step, Shard shard) {
    return store.rank(rank).by("process" + rank).step(step).holding(shard);
  }

  private Attempt replica(int rank, long checksum) {
    return rank(rank, 1, Shard.whole(2))
        .checksums(new Checksums.Whole(new BitSet(), List.of(checksum)));
  }

  private BitSet exclusive(Attempt put) {
    return store.catalog.exclusiveBoxes(KEY, put.identity().writer(), put.piece());
  }

  @Test
  void checksumsThatDifferInTheirHighBitsDropTheVersion() {
    replica(0, 7).put();
    assertThat(store.survivesASnapshot()).isTrue();

    assertRefused(
        INVALID_INPUT, () -> replica(1, 7 + (1L << 63)).put(), "entry \"w\"", "ranks 0 and 1");
    assertThat(store.freePages()).isEqualTo(16);
  }

  @Test
  void entryThatMayDifferIsNotCompared() {
    replica(0, 0).put();
    replica(1, 7).put();

    assertThat(store.published).hasSize(1);
  }

  @Test
  void entriesOfOneShapeAreComparedByNameAcrossSchemasAndASnapshot() {
    List<String> names = List.of("a", "b", "c");
    for (int rank = 0; rank < 3; rank++) {
      named(rank, names.get(rank), List.of(rank + 1L)).put();
    }
    assertThat(store.survivesASnapshot()).isTrue();

    assertRefused(INVALID_INPUT, named(3, "b", List.of(1L))::put, "entry \"b\"", "ranks 1 and 3");
  }

  @Test
  void wrongNumberOfChecksumsIsRefused() {
    assertRefused(INVALID_INPUT, named(0, "a", List.of())::put, "gave 0 checksums for 1");
    assertRefused(
        INVALID_INPUT, named(0, "a", List.of(1L, 2L)).step(2)::put, "gave 2 checksums for 1");
  }

  private Attempt named(int rank, String entry, List<Long> checksums) {
    return store
        .rank(rank, 4)
        .step(1)
        .holding(new Shard(entry, 1, 0, 1))
        .checksums(new Checksums.Whole(new BitSet(), checksums));
  }

  @Test
  void samplesAreNotComparedWithWholeChecksums() {
    replica(0, 7).put();
    replica(1, 0).open().seal(new Checksums.Sample(1, 0, 8));

    assertThat(store.published).hasSize(1);
  }

  @Test
  void ranksLearnWhichBoxesAreTheirsAloneAndAreCaughtOutIfThatChanges() {
    var omitting = new Checksums.Whole(FIRST_BOX, List.of());
    Attempt first = rank(0, 1, Shard.whole(2)).open();
    assertThat(exclusive(first).isEmpty()).isTrue();
    first.seal();
    rank(1, 1, new Shard("other", 1, 0, 1)).put();

    Attempt hinted = rank(0, 2, Shard.whole(2)).checksums(omitting).open();
    assertThat(exclusive(hinted)).isEqualTo(FIRST_BOX);
    hinted.seal();
    assertThat(store.survivesASnapshot()).isTrue();
    assertRefused(PUT_ABORTED, () -> replica(1, 7).step(2).put(), "were not compared");

    assertThat(store.published).hasSize(1);
    assertThat(exclusive(replica(0, 7).step(2).open()).isEmpty()).isTrue();
  }
}
