package io.torchstore.client;

import static io.torchstore.client.DType.UINT8;
import static io.torchstore.client.Tensors.fails;
import static org.assertj.core.api.Assertions.assertThat;

import io.torchstore.client.TorchStoreException.Kind;
import java.time.Duration;
import java.util.ArrayList;
import java.util.List;
import java.util.concurrent.CompletableFuture;
import java.util.concurrent.CountDownLatch;
import java.util.function.Consumer;
import org.junit.jupiter.api.AutoClose;
import org.junit.jupiter.api.Tag;
import org.junit.jupiter.api.Test;

@Tag("slow")
class FrozenStoreTest {
  private static final Duration LONG = Duration.ofMinutes(10);

  @AutoClose private final Tensors tensors = new Tensors(false);

  private static CompletableFuture<Void> inThread(Runnable task) {
    return CompletableFuture.runAsync(task, each -> new Thread(each).start());
  }

  @Test
  void everyCallIsUnavailableWithin30SecondsWhileAWaitOnAStoreThatRunsGoesOn() throws Exception {
    Tensor tensor = tensors.zeros(UINT8, 8 << 20);
    List<Consumer<TorchStore>> calls =
        List.of(
            store -> store.put("k", tensor),
            store -> store.get("k", tensor),
            store -> store.waitFor("none", 0, LONG));
    var clients = new ArrayList<TorchStore>();
    var endings = new ArrayList<CompletableFuture<Void>>();
    try (Server server = Server.serve("512Mi");
        var patient = Server.LARGE.client().connect()) {
      var waiting = inThread(() -> patient.waitFor("later", 0, LONG));
      var busy = new CountDownLatch(3 * calls.size());
      for (Transport transport : List.of(Transport.SHM, Transport.TCP, Transport.GRPC)) {
        for (Consumer<TorchStore> call : calls) {
          TorchStore store = server.client().transport(transport).connect();
          clients.add(store);
          store.put("k", tensor);
          endings.add(
              inThread(() -> {
                busy.countDown();
                fails(
                    Kind.UNAVAILABLE,
                    () -> {
                      while (true) {
                        call.accept(store);
                      }
                    });
              }));
        }
      }
      busy.await();
      try (var _ = server.suspended()) {
        endings.add(
            inThread(() ->
                fails(
                    Kind.UNAVAILABLE,
                    () -> {
                      try (var late = server.client().connect()) {
                        late.keys();
                      }
                    })));
        assertThat(CompletableFuture.allOf(endings.toArray(CompletableFuture[]::new)))
            .succeedsWithin(Duration.ofSeconds(30));
      }
      patient.put("later", tensor);
      waiting.join();
    } finally {
      clients.forEach(TorchStore::close);
    }
  }
}
