package io.torchstore.client;

import static java.lang.foreign.ValueLayout.JAVA_FLOAT;
import static org.assertj.core.api.Assertions.assertThat;
import static org.assertj.core.api.Assertions.assertThatThrownBy;

import java.io.IOException;
import java.lang.foreign.Arena;
import java.util.List;
import java.util.Map;
import java.util.Optional;
import java.util.concurrent.atomic.AtomicLong;
import java.util.function.Function;
import java.util.regex.Matcher;
import java.util.regex.Pattern;
import org.junit.jupiter.api.Test;

/** The import and export commands' tests take these calls over each transport. */
class StreamedTest {
  private static final int ELEMENTS = 1_500_000;
  private static final List<Description.Entry> ENTRIES = List.of(floats("a"), floats("b"));

  private static final ChunkHandler COUNTING =
      (name, offsetBytes, chunk) -> {
        for (long i = 0; i < chunk.byteSize() / 4; i++) {
          chunk.setAtIndex(JAVA_FLOAT, i, (float) (name.charAt(0) + offsetBytes / 4 + i));
        }
      };

  private static Description.Entry floats(String name) {
    return new Description.Entry(name, Optional.of(DType.FLOAT32), List.of((long) ELEMENTS));
  }

  private static void assertCounted(TorchStore store) {
    try (var arena = Arena.ofConfined()) {
      Tensor b = Tensor.allocate(arena, DType.FLOAT32, ELEMENTS);
      Tensor expected = Tensor.allocate(arena, DType.FLOAT32, ELEMENTS);
      COUNTING.handle("b", 0, expected.segment());
      store.getStateDict("k", Map.of("b", b), GetOptions.DEFAULT.withSubset());
      assertThat(b.segment().mismatch(expected.segment())).isEqualTo(-1);
    } catch (IOException impossible) {
      throw new AssertionError(impossible);
    }
  }

  @Test
  void aStreamedPutCasts() {
    try (TorchStore store = Server.LARGE.client().connect()) {
      store.putStreamed(
          "k", ENTRIES, COUNTING, PutOptions.DEFAULT.withTransferDType(DType.FLOAT64));
      assertThat(store.describe("k").version().sizeBytes()).isEqualTo(16L * ELEMENTS);
      assertCounted(store);
    }
  }

  @Test
  void aFallbackReadsEachByteOnce() throws Exception {
    try (var _ = Server.SMALL.socketHidden();
        TorchStore store = Server.SMALL.client().connect()) {
      var read = new AtomicLong();
      ChunkHandler source =
          (name, offsetBytes, chunk) -> {
            read.addAndGet(chunk.byteSize());
            COUNTING.handle(name, offsetBytes, chunk);
          };
      store.putStreamed("k", ENTRIES, source, PutOptions.DEFAULT);
      assertThat(read).hasValue(8L * ELEMENTS);
      assertCounted(store);
      store.delete("k");
    }
  }

  @Test
  void aReadWhoseLeaseIsEndedShowsNoByteOfAnotherVersion() {
    try (Server server = Server.serve("16Mi");
        TorchStore store = server.client().connect()) {
      store.putStreamed("k", ENTRIES, COUNTING, PutOptions.DEFAULT);
      var shown = new AtomicLong();
      Function<Description, ChunkHandler> overtaken =
          _ -> {
            endOwnLeases(server);
            store.delete("k");
            store.putStreamed("k", ENTRIES, (_, _, all) -> all.fill((byte) 1), PutOptions.DEFAULT);
            return (_, _, _) -> shown.incrementAndGet();
          };

      assertThat(
              Tensors.fails(
                  TorchStoreException.Kind.VERSION_EVICTED,
                  () -> store.getStreamed("k", overtaken, GetOptions.DEFAULT)))
          .hasMessageContaining("was ended");

      assertThat(shown).hasValue(0);
    }
  }

  private static void endOwnLeases(Server server) {
    try {
      Pattern own = Pattern.compile("(\\w+) +pid %d ".formatted(ProcessHandle.current().pid()));
      Matcher holder = own.matcher(server.command("status"));
      assertThat(holder.find()).isTrue();
      server.command("end-leases", holder.group(1));
    } catch (IOException | InterruptedException failure) {
      throw new AssertionError(failure);
    }
  }

  @Test
  void aSourceThatFailsStoresNothingAndFreesItsRoom() {
    try (TorchStore store = Server.SMALL.client().connect()) {
      ChunkHandler failing =
          (name, _, _) -> {
            if (name.equals("b")) {
              throw new IOException("bad sector");
            }
          };
      assertThatThrownBy(() -> store.putStreamed("k", ENTRIES, failing, PutOptions.DEFAULT))
          .hasRootCauseMessage("bad sector");
      assertThat(store.exists("k")).isFalse();
      store.putStreamed("k", ENTRIES, COUNTING, PutOptions.DEFAULT);
      assertCounted(store);
      store.delete("k");
    }
  }
}
