package io.torchstore.client;

import static io.torchstore.client.DType.FLOAT32;
import static io.torchstore.client.DType.INT32;
import static io.torchstore.client.DType.UINT8;
import static io.torchstore.client.Tensors.at;
import static io.torchstore.client.Tensors.fails;
import static io.torchstore.client.Tensors.onlyByte;
import static org.assertj.core.api.Assertions.assertThat;

import io.torchstore.client.TorchStoreException.Kind;
import java.lang.foreign.Arena;
import java.lang.foreign.MemorySegment;
import java.time.Duration;
import java.util.LinkedHashMap;
import java.util.List;
import java.util.Map;
import java.util.concurrent.CompletableFuture;
import org.junit.jupiter.api.AutoClose;
import org.junit.jupiter.api.Test;
import org.junit.jupiter.api.function.Executable;
import org.junit.jupiter.params.ParameterizedTest;
import org.junit.jupiter.params.provider.CsvSource;

class BadInputTest {
  @AutoClose private final TorchStore store = Server.LARGE.client().connect();
  @AutoClose private final Tensors tensors = new Tensors(false);
  private final Tensor square = tensors.random(FLOAT32, 4, 4);

  private static void refused(String cause, Executable call) {
    TorchStoreException refusal = fails(Kind.INVALID_INPUT, call);
    assertThat(refusal).hasMessageContaining(cause);
    assertThat(refusal.retryable() || refusal.destinationDirty()).isFalse();
  }

  @Test
  void aTensorStaysWithinItsMemory() {
    MemorySegment bytes = square.segment();
    refused("reaches beyond its 64 bytes", () -> Tensor.of(bytes, FLOAT32, 17));
    refused("negative", () -> Tensor.of(bytes, FLOAT32, -1, -4));
    refused("1 PiB", () -> Tensor.of(bytes, UINT8, 1L << 32, 1L << 32));
    refused("1 PiB", () -> Tensor.allocate(tensors.arena, FLOAT32, Long.MAX_VALUE));
    refused("Java heap", () -> Tensor.of(MemorySegment.ofArray(new float[4]), FLOAT32, 4));
    refused("reaches beyond", () -> square.view(1, at(4, 4), at(4, 1)));
    refused("reaches beyond", () -> square.view(0, at(5), at(1L << 62)));
    refused("reaches beyond", () -> square.view(Long.MAX_VALUE, at(2), at(1)));
    refused("none negative", () -> square.view(3, at(4), at(-1)));
    refused("2 strides", () -> square.view(0, at(4, 4), at(1)));
    refused("out of bounds", () -> square.narrow(0, 1, Long.MAX_VALUE));
    refused("out of bounds", () -> square.narrow(2, 0, 1));
    refused("cannot hold", () -> Tensor.onDevice(0, 4098, 64, FLOAT32, at(4)));
    refused("cannot hold", () -> Tensor.onDevice(0, 4096, Long.MAX_VALUE, FLOAT32, at(4)));
    refused("no segment", () -> Tensor.onDevice(0, 4096, 64, FLOAT32, at(4)).segment());
  }

  @Test
  void aShardStaysWithinItsGlobalShape() {
    refused("out of bounds", () -> Shard.of(square, at(1, 0), at(4, 4)));
    refused("out of bounds", () -> Shard.of(square, at(Long.MAX_VALUE, 0), at(4, 4)));
    refused("out of bounds", () -> Shard.of(square, at(-1, 0), at(8, 4)));
    refused("out of bounds", () -> Shard.of(square, at(0), at(4, 4)));
    Shard top = Shard.of(square, at(0, 0), at(8, 4));
    refused("box of int32", () -> top.and(tensors.zeros(INT32, 4, 4), at(4, 0)));
    refused("given twice", () -> store.put("k", top.and(square, at(0, 0))));
    refused("cannot put \"k\"", () -> store.put("k", top));
    assertThat(store.exists("k")).isFalse();
  }

  @Test
  void optionsAreCheckedAsTheyAreGiven() {
    refused("no dtype", () -> new DType("float32", 2));
    refused("no dtype", () -> new DType("object", 1));
    refused("no dtype", () -> new DType("torch.float32", 4));
    refused("no rank 2 of 2", () -> new Ranks("run", 2, 2));
    refused("must not be empty", () -> new Ranks("", 0, 1));
    refused("must not be empty", () -> PutOptions.DEFAULT.withStart(""));
    refused("not valid Unicode", () -> PutOptions.DEFAULT.withStart("\uD800"));
    refused("not a pattern", () -> PutOptions.DEFAULT.withMayDiffer("[9-0]"));
    refused("transfer dtype", () -> PutOptions.DEFAULT.withTransferDType(INT32));
    refused("not a pattern", () -> PutOptions.DEFAULT.withTransferDType(FLOAT32, "[9-0]"));
    refused("above zero", () -> PutOptions.DEFAULT.withTtl(Duration.ZERO));
    refused("above zero", () -> GetOptions.DEFAULT.withTimeout(Duration.ofSeconds(-1)));
    refused("cannot be -1", () -> GetOptions.DEFAULT.withVersion(-1));
    for (String json : List.of("", "[]", "{a: 1}", "{} {}", "{\"a\": NaN}", "\uFEFF{}")) {
      refused("JSON object", () -> PutOptions.DEFAULT.withMetadataJson(json));
    }
    refused("no address", () -> TorchStore.connect(" "));
    refused("not an address", () -> TorchStore.connect("localhost:port"));
    refused("printable", () -> Server.LARGE.client().token("a\nb").connect());
    refused("limit is 1024", () -> store.put("é".repeat(513), square));
    refused("not valid Unicode", () -> store.exists("\uD800"));
  }

  @ParameterizedTest
  @CsvSource({
    "*.bias, a.b.bias, true",
    "*.bias, a_bias, false",
    "layer.?, layer.10, false",
    "layer.[0-3].w, layer.2.w, true",
    "layer.[!0-3].w, layer.2.w, false",
    "w[0], w[0], true",
    "a[^$&&]b, a$b, true",
    "a[, a[, true"
  })
  void keepPatternsMatchAsInPython(String pattern, String name, boolean kept) {
    Casting casting = Casting.to(DType.BFLOAT16, new String[] {pattern});
    assertThat(casting.keep().matches(name)).isEqualTo(kept);
  }

  @Test
  void memoryThatCannotBeUsedIsRefused() {
    store.put("k", square);
    Tensor closed;
    try (var arena = Arena.ofConfined()) {
      Tensor confined = Tensor.allocate(arena, FLOAT32, 4, 4);
      CompletableFuture.runAsync(() -> refused("another thread", () -> store.put("k", confined)))
          .join();
      closed = confined;
    }
    refused("arena is closed", () -> store.get("k", closed));
    refused(
        "read-only", () -> store.get("k", Tensor.of(square.segment().asReadOnly(), FLOAT32, 4, 4)));
    refused("share memory", () -> store.get("k", square.view(0, at(4, 4), at(0, 1))));
    refused("GPU 999", () -> store.get("k", Tensor.onDevice(999, 4096, 64, FLOAT32, at(4, 4))));
  }

  @Test
  void namesShapesAndDTypesAreCheckedBeforeAnyByteIsWritten() {
    store.putStateDict("k", Map.of("a", square, "b", square));
    store.put("plain", square);
    Tensor first = tensors.zeros(FLOAT32, 4, 4);
    var destinations = new LinkedHashMap<>(Map.of("a", first));
    refused("the destination lacks \"b\"", () -> store.getStateDict("k", destinations));
    destinations.put("b", tensors.zeros(FLOAT32, 16));
    refused("has shape [4, 4]", () -> store.getStateDict("k", destinations));
    destinations.put("b", tensors.zeros(INT32, 4, 4));
    refused("its destination is int32", () -> store.getStateDict("k", destinations));
    destinations.put("c", tensors.zeros(FLOAT32, 4, 4));
    GetOptions subset = GetOptions.DEFAULT.withSubset();
    refused("the version lacks \"c\"", () -> store.getStateDict("k", destinations, subset));
    refused(
        "the prefix \"_orig_mod.\"", () -> store.getStateDict("k", Map.of("_orig_mod.a", first)));
    Tensor small = tensors.zeros(DType.FLOAT8_E4M3FN, 4, 4);
    refused("its destination is float8", () -> store.getStateDict("k", Map.of("a", small), subset));
    refused("call getStateDict()", () -> store.get("k", first));
    refused("call get()", () -> store.getStateDict("plain", tensors.arena));
    assertThat(onlyByte(first)).isZero();
  }

  @Test
  void aCountedPutThatFailsOnOneRankNeverShiftsItsLaterPutsIntoTheWrongVersion() {
    PutOptions first = PutOptions.DEFAULT.withWriters(new Ranks("run", 0, 2));
    PutOptions second = PutOptions.DEFAULT.withWriters(new Ranks("run", 1, 2));
    Shard half = Tensors.shard(square, 0, 1, 2);
    store.putStateDict("k", Map.of("w", Tensors.shard(square, 0, 0, 2)), first);
    refused("limit", () -> store.putStateDict("k", Map.of("w".repeat(2000), half), second));

    assertThat(fails(Kind.PUT_ABORTED, () -> store.putStateDict("k", Map.of("w", half), second)))
        .hasMessageContaining("step");
    assertThat(store.exists("k")).isFalse();
  }

  @Test
  void aValueThatDoesNotFitIsRefused() {
    try (TorchStore small = Server.SMALL.client().connect()) {
      Tensor large = tensors.zeros(UINT8, 17 << 20);
      assertThat(fails(Kind.STORE_FULL, () -> small.put("k", large)).retryable()).isTrue();
    }
  }
}
