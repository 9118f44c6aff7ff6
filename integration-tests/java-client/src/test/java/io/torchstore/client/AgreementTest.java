package io.torchstore.client;

import static io.torchstore.client.DType.BFLOAT16;
import static io.torchstore.client.DType.FLOAT32;
import static io.torchstore.client.DType.UINT8;
import static io.torchstore.client.Tensors.assertSame;
import static io.torchstore.client.Tensors.at;
import static io.torchstore.client.Tensors.fails;
import static io.torchstore.client.Tensors.flip;
import static io.torchstore.client.Tensors.shard;
import static org.assertj.core.api.Assertions.assertThat;

import io.torchstore.client.TorchStoreException.Kind;
import java.util.HashMap;
import java.util.List;
import java.util.Map;
import java.util.Optional;
import java.util.concurrent.atomic.AtomicLong;
import org.junit.jupiter.api.AfterEach;
import org.junit.jupiter.api.AutoClose;
import org.junit.jupiter.api.Test;
import org.junit.jupiter.api.function.Executable;
import org.junit.jupiter.params.ParameterizedTest;
import org.junit.jupiter.params.provider.CsvSource;

/** Which of a rank's boxes are compared with the other ranks'. */
class AgreementTest {
  private static final int MIB = 1 << 20;

  @AutoClose private final TorchStore store = Server.LARGE.client().connect();
  @AutoClose private final Tensors tensors = new Tensors(false);

  @AfterEach
  void freeTheStore() {
    store.delete("k");
  }

  private static PutOptions rank(int rank, long step) {
    return PutOptions.DEFAULT.withWriters(new Ranks("run", rank, 2)).withStep(step);
  }

  private static void disagrees(String entry, Executable put) {
    assertThat(fails(Kind.INVALID_INPUT, put))
        .hasMessageContainingAll("entry \"%s\": ranks".formatted(entry), "different values");
  }

  private long newestStep() {
    return store.describe("k").version().step().orElseThrow();
  }

  @Test
  void onlyTheEntriesThatAreNamedMayDiffer() {
    Tensor one = tensors.floats(1);
    Tensor two = tensors.floats(2);
    String[] statistics = {"*.running_*", "count[0]"};
    var first = Map.of("a.running_mean", one, "count[0]", one, "w", one);
    store.putStateDict("k", first, rank(0, 1).withMayDiffer(statistics));
    var second = Map.of("a.running_mean", two, "count[0]", two, "w", one);
    store.putStateDict("k", second, rank(1, 1).withMayDiffer(statistics));
    assertSame(store.getStateDict("k", tensors.arena).get("count[0]"), one);

    // Here "w" is tied to entries that may differ.
    store.putStateDict("k", first, rank(0, 2).withMayDiffer(statistics));
    var third = Map.of("a.running_mean", two, "count[0]", two, "w", two);
    disagrees("w", () -> store.putStateDict("k", third, rank(1, 2).withMayDiffer(statistics)));
  }

  @Test
  void eachBoxOfAShardIsComparedWithItsOwnTwin() {
    Tensor top = tensors.floats(1, 2);
    Tensor bottom = tensors.floats(3, 4);
    var first = Map.of("w", Shard.of(top, at(0), at(4)).and(bottom, at(2)));
    var second = Map.of("w", Shard.of(bottom, at(2), at(4)).and(top, at(0)));
    store.putStateDict("k", first, rank(0, 1));
    store.putStateDict("k", second, rank(1, 1));

    store.putStateDict("k", first, rank(0, 2));
    var swapped = Map.of("w", Shard.of(top, at(2), at(4)).and(bottom, at(0)));
    disagrees("w", () -> store.putStateDict("k", swapped, rank(1, 2)));
    assertThat(newestStep()).isEqualTo(1);
  }

  /** The rank that comes second skips the box. Rows of this size end in the middle of a word. */
  @ParameterizedTest
  @CsvSource({"true, false", "false, false", "true, true", "false, true"})
  void aStreamedRankIsComparedAndReadsEachByteOnce(boolean streamsFirst, boolean casts) {
    Tensor held = tensors.random(FLOAT32, 1100, 1001);
    Tensor file = tensors.random(FLOAT32, 1100, 1001);
    var entries = List.of(new Description.Entry("w", Optional.of(FLOAT32), List.of(1100L, 1001L)));
    var readBytes = new AtomicLong();
    ChunkHandler source =
        (_, offsetBytes, chunk) -> {
          chunk.copyFrom(file.segment().asSlice(offsetBytes, chunk.byteSize()));
          readBytes.addAndGet(chunk.byteSize());
        };
    DType stored = casts ? BFLOAT16 : FLOAT32;
    var step = new AtomicLong(1);
    Runnable streams =
        () ->
            store.putStreamed("k", entries, source, rank(0, step.get()).withTransferDType(stored));
    Runnable holds =
        () ->
            store.putStateDict(
                "k", Map.of("w", held), rank(1, step.get()).withTransferDType(stored));
    List<Runnable> ranks = streamsFirst ? List.of(streams, holds) : List.of(holds, streams);

    ranks.forEach(Runnable::run);
    assertThat(readBytes).hasValue(file.segment().byteSize());
    if (!casts) {
      Tensors.assertSameBytes(store.getStateDict("k", tensors.arena).get("w"), held);
    }

    step.incrementAndGet();
    flip(file, file.segment().byteSize() - 1);
    disagrees("w", () -> ranks.forEach(Runnable::run));
    assertThat(newestStep()).isEqualTo(1);
  }

  @Test
  void aLargeRankThatOmitsItsOwnBoxesIsStillComparedOnTheRest() {
    Tensor whole = tensors.random(UINT8, 34 * MIB);
    List<Tensor> norms = List.of(tensors.floats(1, 2), tensors.floats(1, 2));
    for (int step = 1; step <= 2; step++) {
      for (int rank = 0; rank < 2; rank++) {
        var entries = Map.of("w", shard(whole, 0, rank, 2), "norm", norms.get(rank));
        store.putStateDict("k", entries, rank(rank, step));
      }
    }

    store.putStateDict("k", Map.of("w", shard(whole, 0, 0, 2), "norm", norms.get(0)), rank(0, 3));
    var other = Map.of("w", shard(whole, 0, 1, 2), "norm", flip(norms.get(1), 4));
    disagrees("norm", () -> store.putStateDict("k", other, rank(1, 3)));
    assertThat(newestStep()).isEqualTo(2);
  }

  @ParameterizedTest
  @CsvSource({"0, false", "1, true"})
  void aBoxThatAnotherRankBeginsToClaimIsNeverLeftUncompared(int beyond16Mib, boolean omits) {
    Tensor expert = tensors.random(UINT8, 16 * MIB + beyond16Mib);
    store.putStateDict("k", Map.of("e", expert), rank(0, 1));
    store.putStateDict("k", Map.of("other", tensors.floats(1)), rank(1, 1));

    var twin = Map.of("e", flip(tensors.random(UINT8, expert.shape()), MIB + 1));
    store.putStateDict("k", Map.of("e", expert), rank(0, 2));
    if (omits) {
      assertThat(fails(Kind.PUT_ABORTED, () -> store.putStateDict("k", twin, rank(1, 2))))
          .hasMessageContaining("not compared");
      store.putStateDict("k", Map.of("e", expert), rank(0, 3));
    }
    disagrees("e", () -> store.putStateDict("k", twin, rank(1, omits ? 3 : 2)));
    assertThat(newestStep()).isEqualTo(1);
  }

  @Test
  void aRankWithTooManyBoxesIsRefusedBeforeItOpens() {
    Tensor one = tensors.floats(1);
    Shard boxes = Shard.of(one, at(0), at(1000));
    for (int box = 1; box < 1000; box++) {
      boxes = boxes.and(one, at(box));
    }
    var entries = new HashMap<String, Shard>();
    for (int entry = 0; entry < 451; entry++) {
      entries.put("e" + entry, boxes);
    }

    assertThat(fails(Kind.INVALID_INPUT, () -> store.putStateDict("k", entries, rank(0, 1))))
        .hasMessageContaining("boxes is 451000, and the limit is 450000");
    assertThat(fails(Kind.KEY_NOT_FOUND, () -> store.describe("k")))
        .hasMessageContaining("no such key");
  }
}
