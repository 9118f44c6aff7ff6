package io.torchstore.client;

import static io.torchstore.client.DType.UINT8;
import static io.torchstore.client.Tensors.assertSameBytes;
import static io.torchstore.client.Tensors.fails;
import static io.torchstore.client.Tensors.fill;
import static org.assertj.core.api.Assertions.assertThat;
import static org.junit.jupiter.api.Assertions.assertThrows;

import io.torchstore.client.TorchStoreException.Kind;
import java.time.Duration;
import java.util.List;
import java.util.concurrent.FutureTask;
import org.junit.jupiter.api.AfterAll;
import org.junit.jupiter.api.BeforeAll;
import org.junit.jupiter.api.MethodOrderer;
import org.junit.jupiter.api.Order;
import org.junit.jupiter.api.Tag;
import org.junit.jupiter.api.Test;
import org.junit.jupiter.api.TestInstance;
import org.junit.jupiter.api.TestMethodOrder;

/**
 * One version's life on two nodes, which are volumes in processes of their own. A client is on the
 * node whose socket it finds.
 */
@Tag("slow")
@TestInstance(TestInstance.Lifecycle.PER_CLASS)
@TestMethodOrder(MethodOrderer.OrderAnnotation.class)
class HoldersTest {
  private static final String TOKEN = "sesame";
  private static final int SIZE_BYTES = 128 << 20;

  private final Tensors tensors = new Tensors(false);
  private final Tensor source = tensors.random(UINT8, SIZE_BYTES);
  private final Tensor held = tensors.zeros(UINT8, SIZE_BYTES);
  private final Server controller = new Server("controller", TOKEN, List.of("--port=0"));
  private final Server first = volume("first");
  private Server second;

  private Server volume(String node) {
    return new Server(
        "volume",
        TOKEN,
        List.of(
            "--port=0",
            "--controller=" + controller.address(),
            "--node=" + node,
            "--memory=256Mi"));
  }

  private TorchStore.Builder client() {
    return controller.client().token(TOKEN).storeName("shared");
  }

  @BeforeAll
  void putOnTheFirstNode() throws Exception {
    second = volume("second");
    first.address();
    second.address();
    try (var _ = second.socketHidden();
        var writer = client().transport(Transport.SHM).connect()) {
      writer.put("k", source);
    }
    first.socketHidden();
  }

  @AfterAll
  void stop() {
    List.of(second, first, controller).forEach(Server::close);
    tensors.close();
  }

  @Test
  @Order(0)
  void aWrongTokenIsRefused() {
    assertThat(fails(Kind.ACCESS_DENIED, () -> client().token("other").connect()).retryable())
        .isFalse();
  }

  @Test
  @Order(1)
  void aReaderOfLittleGoesToTheHolderItself() {
    try (var reader = client().connect()) {
      Tensor part = held.narrow(0, 0, SIZE_BYTES / 128);
      reader.get("k", Shard.of(part, Tensors.at(0), source.shape()));
      assertSameBytes(part, source.narrow(0, 0, SIZE_BYTES / 128));
      assertThat(reader.stats().get(Transport.TCP).bytesRead()).isEqualTo(SIZE_BYTES / 128);
    }
  }

  @Test
  @Order(2)
  void aReaderOfMuchHasItsNodePullACopy() {
    try (var reader = client().connect()) {
      reader.get("k", held);
      assertSameBytes(held, source);
      assertThat(reader.stats().get(Transport.SHM).bytesRead()).isEqualTo(SIZE_BYTES);
    }
  }

  @Test
  @Order(3)
  void aHolderThatStallsMidReadIsReplaced() throws Exception {
    // The reader prefers the second node, which is its own.
    try (var reader = client().transport(Transport.TCP).connect()) {
      var read = new FutureTask<>(() -> reader.get("k", fill(held, 0)));
      Thread.ofPlatform().start(read);
      Eventually.holds(() -> reader.stats().get(Transport.TCP).bytesRead() > 0 || read.isDone());
      try (var _ = second.suspended()) {
        read.get();
      }
      assertSameBytes(held, source);
      assertThat(reader.stats().get(Transport.TCP).bytesRead()).isEqualTo(SIZE_BYTES);
    }
  }

  @Test
  @Order(4)
  void aDeadHolderIsReplacedUntilNoneIsLeft() throws Exception {
    second.socketHidden();
    try (var reader = client().connect()) {
      first.close();
      for (int read = 0; read < 4; read++) {
        reader.get("k", fill(held, 0));
        assertSameBytes(held, source);
      }
      try (var _ = second.suspended()) {
        GetOptions brief = GetOptions.DEFAULT.withTimeout(Duration.ofSeconds(1));
        assertThat(
                assertThrows(TorchStoreException.class, () -> reader.get("k", held, brief)).kind())
            .isIn(Kind.DEADLINE_EXCEEDED, Kind.UNAVAILABLE);
      }
    }
  }
}
