package io.torchstore.client;

import static io.torchstore.client.DType.BFLOAT16;
import static io.torchstore.client.DType.FLOAT32;
import static io.torchstore.client.DType.INT32;
import static io.torchstore.client.DType.INT64;
import static io.torchstore.client.Tensors.asChunk;
import static io.torchstore.client.Tensors.assertSame;
import static io.torchstore.client.Tensors.assertSameBytes;
import static io.torchstore.client.Tensors.at;
import static io.torchstore.client.Tensors.chunk;
import static io.torchstore.client.Tensors.fill;
import static io.torchstore.client.Tensors.shard;
import static io.torchstore.client.Tensors.transposed;
import static org.assertj.core.api.Assertions.assertThat;

import com.google.common.collect.ImmutableMap;
import java.util.LinkedHashMap;
import java.util.List;
import java.util.Map;
import java.util.stream.Stream;
import org.junit.jupiter.api.Test;

/** Every reader gets the right bytes, whatever the dtypes, shards and strides at either end. */
interface LayoutContract extends Fixture {
  @Test
  default void anyDTypeAndShapeComesBackBitForBit() {
    var entries = new LinkedHashMap<String, Tensor>();
    var destinations = new LinkedHashMap<String, Tensor>();
    Stream.of(DType.BOOL, DType.FLOAT8_E5M2, BFLOAT16, FLOAT32, INT64, new DType("complex128", 16))
        .forEach(dtype -> {
          for (long[] shape : List.of(at(), at(0, 3), at(7), at(3, 5, 2), at(300, 1001))) {
            String name = dtype + "." + entries.size();
            entries.put(name, tensors().random(dtype, shape));
            destinations.put(name, tensors().zeros(dtype, shape));
          }
        });
    long number = store().putStateDict("k", entries);

    assertThat(store().getStateDict("k", destinations).number()).isEqualTo(number);
    Map<String, Tensor> fresh = store().getStateDict("k", tensors().arena);

    assertThat(fresh.keySet()).containsExactlyElementsOf(entries.keySet());
    entries.forEach((name, tensor) -> {
      assertSameBytes(destinations.get(name), tensor);
      assertSame(fresh.get(name), tensor);
    });
    long sizeBytes = store().versions("k").getLast().sizeBytes();
    assertThat(moved()).isEqualTo(new TransportStats(2 * sizeBytes, sizeBytes, 0));
  }

  private void reshard(Tensor whole, int from, int writers, int to, int readers) {
    for (int rank = 0; rank < writers; rank++) {
      store().put("k", shard(whole, from, rank, writers), rank(rank, writers));
    }
    for (int rank = 0; rank < readers; rank++) {
      Tensor expected = chunk(whole, to, rank, readers);
      Tensor held = tensors().zeros(whole.dtype(), expected.shape());
      store().get("k", asChunk(held, whole.shape(), to, rank, readers));
      assertSame(held, expected);
    }
  }

  @Test
  default void unevenRowsLoadIntoUnevenColumns() {
    reshard(tensors().random(INT64, 10, 7), 0, 4, 1, 3);
  }

  @Test
  default void shapeAndDTypeSurviveEmptyShards() {
    Tensor whole = tensors().random(BFLOAT16, 2, 8);
    reshard(whole, 0, 4, 1, 4);
    reshard(whole, 1, 4, 0, 4);
    assertSame(store().get("k", tensors().arena), whole);
  }

  @Test
  default void readersReceiveOnlyTheirBoxes() {
    reshard(tensors().random(INT32, 1024, 3000), 0, 2, 1, 4);
    assertThat(moved().bytesRead()).isEqualTo(4 * 1024 * 3000);
  }

  @Test
  default void replicasOnATwoDimensionalMeshAreStoredOnce() {
    Tensor whole = tensors().random(FLOAT32, 64, 48);
    for (int rank = 0; rank < 4; rank++) {
      // Interleaved rows, as FSDP leaves them on top of tensor parallelism.
      int first = rank % 2 * 16;
      Shard held =
          Shard.of(whole.narrow(0, first, 16), at(first, 0), whole.shape())
              .and(whole.narrow(0, first + 32, 16), at(first + 32, 0));
      store().putStateDict("k", Map.of("w", held), rank(rank, 4));
    }
    assertSame(store().getStateDict("k", tensors().arena).get("w"), whole);
    assertThat(moved().bytesWritten()).isEqualTo(4 * 64 * 48);
  }

  @Test
  default void threeEntriesFillViewsOfOneFusedParameter() {
    Tensor source = tensors().random(FLOAT32, 12, 4);
    Tensor fused = tensors().zeros(FLOAT32, 12, 4);
    store().putStateDict("k", thirds(source));
    store().getStateDict("k", thirds(fused));
    assertSame(fused, source);
  }

  private static Map<String, Tensor> thirds(Tensor fused) {
    return Map.of(
        "q", chunk(fused, 0, 0, 3), "k", chunk(fused, 0, 1, 3), "v", chunk(fused, 0, 2, 3));
  }

  private static Tensor everyOtherColumn(Tensor x, int first) {
    return x.view(first, at(x.shape()[0], x.shape()[1] / 2), at(x.strides()[0], 2));
  }

  @Test
  default void stridedSourcesAndDestinationsLeaveTheirNeighboursAlone() {
    Tensor source = transposed(tensors().random(INT32, 1100, 1000));
    Tensor backing = tensors().zeros(INT32, 1000, 2200);
    store().put("k", source);
    store().get("k", everyOtherColumn(backing, 1));
    assertSame(everyOtherColumn(backing, 1), source);
    assertSame(everyOtherColumn(backing, 0), tensors().zeros(INT32, 1000, 1100));

    Tensor destination = transposed(tensors().zeros(INT32, 1100, 1000));
    store().put("k", everyOtherColumn(backing, 1));
    store().get("k", destination);
    assertSame(destination, source);
  }

  @Test
  default void onlyWideFloatsThatAreNotKeptAreCast() {
    Map<String, Tensor> kept =
        Map.of(
            "layer.0.router.bias", tensors().floats(34.50f, 34.51f),
            "steps", tensors().random(INT64, 3),
            "adam.step", tensors().floats(1001f).view(0, at(), at()),
            "q_scale_inv", tensors().floats(1f / 448),
            "q", tensors().random(DType.FLOAT8_E4M3FN, 5));
    var entries = new LinkedHashMap<>(kept);
    // The last two lie halfway between bfloat16 values, and go to the even one.
    entries.put("w", tensors().floats(34.50f, 34.51f, 0x1.01p0f, 0x1.03p0f));
    store()
        .putStateDict(
            "k", entries, PutOptions.DEFAULT.withTransferDType(BFLOAT16, "*.router.bias"));

    Map<String, Tensor> loaded = store().getStateDict("k", tensors().arena);
    kept.forEach((name, tensor) -> assertSame(loaded.get(name), tensor));
    assertThat(loaded.get("w").dtype()).isEqualTo(BFLOAT16);
    Tensor widened = tensors().zeros(FLOAT32, 4);
    store().getStateDict("k", Map.of("w", widened), GetOptions.DEFAULT.withSubset());
    assertSame(widened, tensors().floats(34.5f, 34.5f, 1f, 1.015625f));
  }

  @Test
  default void tiedWeightsMoveOnce() {
    Tensor weight = tensors().random(BFLOAT16, 256, 64);
    Tensor tied = tensors().zeros(BFLOAT16, 256, 64);
    store().putStateDict("k", Map.of("embed", weight, "head", weight.narrow(0, 0, 256)));
    store().getStateDict("k", Map.of("embed", tied, "head", tied));
    assertSame(tied, weight);
    assertThat(moved()).isEqualTo(new TransportStats(2 * 256 * 64, 2 * 256 * 64, 0));

    Tensor head = tensors().zeros(BFLOAT16, 256, 64);
    store().getStateDict("k", Map.of("embed", fill(tied, 0), "head", head));
    assertSame(tied, weight);
    assertSame(head, weight);
    Map<String, Tensor> fresh = store().getStateDict("k", tensors().arena);
    assertThat(fresh.get("head")).isSameAs(fresh.get("embed"));
  }

  @Test
  default void aTiedDestinationNeedsOnlyOneOfItsNames() {
    Tensor weight = tensors().random(BFLOAT16, 256, 64);
    Tensor tied = tensors().zeros(BFLOAT16, 256, 64);
    store().putStateDict("k", Map.of("embed", weight));
    store().getStateDict("k", ImmutableMap.of("embed", tied, "head", tied));
    assertSame(tied, weight);
  }

  @Test
  default void thousandsOfExpertsMakeOneVersion() {
    Tensor experts = tensors().random(BFLOAT16, 6000, 8, 16);
    Tensor halves = tensors().zeros(BFLOAT16, 6000, 8, 8);
    var entries = new LinkedHashMap<String, Tensor>();
    var destinations = new LinkedHashMap<String, Shard>();
    for (int i = 0; i < 6000; i++) {
      String name = "model.experts.%d.weight".formatted(i);
      entries.put(name, experts.narrow(0, i, 1));
      destinations.put(name, Shard.of(halves.narrow(0, i, 1), at(0, 0, 8), at(1, 8, 16)));
    }
    store().putStateDict("k", entries);
    store().getStateDict("k", destinations);
    assertSame(halves, experts.narrow(2, 8, 8));
  }
}
