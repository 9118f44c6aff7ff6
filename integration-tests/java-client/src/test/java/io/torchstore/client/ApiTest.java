package io.torchstore.client;

import static io.torchstore.client.DType.FLOAT32;
import static io.torchstore.client.DType.UINT8;
import static io.torchstore.client.Tensors.assertSame;
import static io.torchstore.client.Tensors.fails;
import static java.nio.charset.StandardCharsets.UTF_8;
import static org.assertj.core.api.Assertions.assertThat;

import com.google.common.reflect.ClassPath;
import io.torchstore.client.TorchStoreException.Kind;
import java.lang.foreign.Arena;
import java.lang.reflect.Modifier;
import java.time.Duration;
import java.util.Arrays;
import java.util.List;
import java.util.Map;
import java.util.Optional;
import java.util.OptionalLong;
import java.util.concurrent.CompletableFuture;
import java.util.concurrent.FutureTask;
import java.util.stream.Stream;
import org.junit.jupiter.api.AutoClose;
import org.junit.jupiter.api.Test;

/** The calls that are the same on every transport. */
class ApiTest {
  private static final Duration MINUTE = Duration.ofMinutes(1);

  @AutoClose private final TorchStore store = Server.LARGE.client().connect();
  @AutoClose private final Tensors tensors = new Tensors(false);
  private final Tensor small = tensors.random(FLOAT32, 2, 3);

  @Test
  void smallValuesGoInlineAndLargeOnesByShm() {
    try (var confined = Arena.ofConfined()) {
      Tensor large = tensors.random(UINT8, 20 << 20);
      store.put("small", small);
      store.put("large", large);
      assertSame(store.get("small", confined), small);
      Tensors.assertSameBytes(store.get("large", confined), large);
    }
    assertThat(store.stats())
        .containsEntry(Transport.GRPC, new TransportStats(24, 24, 0))
        .containsEntry(Transport.SHM, new TransportStats(20 << 20, 20 << 20, 0));
  }

  @Test
  void aVersionKeepsItsLabelsAndListsItsEntries() {
    PutOptions labels =
        PutOptions.DEFAULT
            .withWriters(new Ranks("run", 0, 1))
            .withStep(-7)
            .withMetadataJson("{\"loss\": 0.5}");
    long number = store.putStateDict("k", Map.of("a.b", small), labels);

    var version =
        new Version(number, OptionalLong.of(-7), Optional.of("run"), "{\"loss\": 0.5}", 24, false);
    var entry = new Description.Entry("a.b", Optional.of(FLOAT32), List.of(2L, 3L));
    assertThat(store.versions("k")).containsExactly(version);
    assertThat(store.describe("k")).isEqualTo(new Description(version, true, List.of(entry), ""));
  }

  @Test
  void anEmptyStateDictIsAVersion() {
    store.putStateDict("k", Map.of());
    assertThat(store.getStateDict("k", tensors.arena)).isEmpty();
  }

  @Test
  void aPinnedVersionOutlivesNewerOnesUntilItIsUnpinned() {
    long first = store.put("k", small);
    GetOptions pinned = GetOptions.DEFAULT.withVersion(first);
    store.pin("k", first);
    Stream.of(1, 2, 3).forEach(size -> store.put("k", tensors.zeros(UINT8, size)));
    assertSame(store.get("k", tensors.arena, pinned), small);

    store.unpin("k", first);
    fails(Kind.VERSION_EVICTED, () -> store.get("k", tensors.arena, pinned));
  }

  @Test
  void aVersionGoesAfterItsTtl() throws Exception {
    store.put("kept", small, PutOptions.DEFAULT.withTtl(Duration.ofSeconds(Long.MAX_VALUE)));
    store.put("k", small, PutOptions.DEFAULT.withTtl(Duration.ofNanos(1)));
    Eventually.holds(() -> store.keys().equals(List.of("kept")));
  }

  @Test
  void keysAreListedByWholeComponentsWithinTheirStoreName() {
    Stream.of("v0", "v0.x", "v01", "").forEach(key -> store.put(key, small));
    assertThat(store.keys("v0")).containsExactlyInAnyOrder("v0", "v0.x");
    try (TorchStore other = Server.LARGE.client().connect()) {
      assertThat(other.keys()).isEmpty();
    }

    store.delete("v0");
    store.delete("v0");
    assertThat(store.keys()).containsExactlyInAnyOrder("", "v0.x", "v01");
    assertThat(fails(Kind.KEY_NOT_FOUND, () -> store.get("v0", small)).retryable()).isFalse();
  }

  private static Thread blocked(FutureTask<?> task) throws Exception {
    Thread thread = Thread.ofPlatform().start(task);
    Eventually.holds(() -> thread.getState() == Thread.State.WAITING);
    return thread;
  }

  @Test
  void aWaitEndsWithTheNextVersionOrItsTimeout() throws Exception {
    long first = store.put("k", small);
    assertThat(store.waitFor("k", 0, MINUTE).number()).isEqualTo(first);
    assertThat(fails(Kind.DEADLINE_EXCEEDED, () -> store.waitFor("k", first, Duration.ZERO)))
        .hasMessage("cannot wait for \"k\": no version after %d came in time", first);

    var wait = new FutureTask<>(() -> store.waitFor("k", first, MINUTE));
    blocked(wait);
    long second = store.put("k", small);
    assertThat(wait.get().number()).isEqualTo(second);
  }

  @Test
  void anInterruptOrACloseEndsAWait() throws Exception {
    long first = store.put("k", small);
    var interrupted =
        new FutureTask<>(() -> {
          fails(Kind.CANCELLED, () -> store.waitFor("k", first, Duration.ofDays(1)));
          return Thread.interrupted();
        });
    blocked(interrupted).interrupt();
    assertThat(interrupted.get()).isTrue();

    var closed =
        new FutureTask<>(
            () -> fails(Kind.CANCELLED, () -> store.waitFor("k", first, Duration.ofDays(1))));
    blocked(closed);
    store.close();
    assertThat(closed.get()).hasMessageContaining("the client is closed");
    fails(Kind.CANCELLED, () -> store.exists("k"));
  }

  @Test
  void manyVirtualThreadsShareOneClient() {
    Stream.iterate(1, size -> size + 1)
        .limit(32)
        .map(size ->
            CompletableFuture.runAsync(
                () -> {
                  Tensor own = tensors.random(FLOAT32, size, 1000);
                  store.put("k" + size, own);
                  assertSame(store.get("k" + size, tensors.arena), own);
                },
                Thread::startVirtualThread))
        .toList()
        .forEach(CompletableFuture::join);
  }

  @Test
  void theExampleReshardsAWeight() throws Exception {
    var source = Server.CLONE.resolve("examples/java/src/main/java/JavaSync.java");
    Process example = Programs.start(Server.LARGE, source.toString());
    assertThat(new String(example.getInputStream().readAllBytes(), UTF_8))
        .contains("step 7: [2.0, 3.0, 6.0, 7.0, 10.0, 11.0, 14.0, 15.0]");
    assertThat(example.waitFor()).isZero();
  }

  @Test
  void thePublicSurfaceNamesOnlyItsOwnTypesAndTheJdks() throws Exception {
    List<String> signatures =
        ClassPath.from(getClass().getClassLoader()).getAllClasses().stream()
            .filter(each -> each.getPackageName().equals(getClass().getPackageName()))
            .<Class<?>>map(ClassPath.ClassInfo::load)
            .filter(type -> Modifier.isPublic(type.getModifiers()))
            .flatMap(type ->
                Stream.<Object[]>of(type.getMethods(), type.getConstructors(), type.getFields()))
            .flatMap(Arrays::stream)
            .map(Object::toString)
            .toList();
    assertThat(signatures)
        .anyMatch(signature -> signature.contains("putStateDict"))
        .noneMatch(each -> each.matches(".*(com\\.google|io\\.grpc|torchstore\\.(?!client)).*"));
  }
}
