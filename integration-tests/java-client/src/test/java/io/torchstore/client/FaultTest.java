package io.torchstore.client;

import static io.torchstore.client.DType.UINT8;
import static io.torchstore.client.Tensors.assertSameBytes;
import static io.torchstore.client.Tensors.at;
import static io.torchstore.client.Tensors.fails;
import static java.nio.charset.StandardCharsets.UTF_8;
import static org.assertj.core.api.Assertions.assertThat;
import static org.junit.jupiter.api.Assumptions.assumeFalse;

import com.google.common.net.HostAndPort;
import io.torchstore.client.TorchStoreException.Kind;
import io.torchstore.transport.cuda.Device;
import java.io.IOException;
import java.nio.file.Files;
import java.nio.file.Path;
import java.time.Duration;
import java.util.ArrayList;
import java.util.List;
import java.util.concurrent.CompletableFuture;
import java.util.concurrent.CountDownLatch;
import java.util.logging.Logger;
import org.junit.jupiter.api.AutoClose;
import org.junit.jupiter.api.Tag;
import org.junit.jupiter.api.Test;

/** Processes that die, and volumes that are out of reach. */
class FaultTest {
  private static final int MIB = 1 << 20;

  @AutoClose private final Tensors tensors = new Tensors(false);

  /** Puts and gets for ever. Its copies are slow, so that it nearly always holds leases. */
  static final class Victim {
    void main(String[] arguments) throws Exception {
      var transport = Transport.valueOf(arguments[0]);
      var store = TorchStore.builder().storeName("victims").transport(transport).connect();
      Tensor tensor = new Tensors(false).zeros(UINT8, MIB).view(0, at(1024, 1024), at(1, 1024));
      store.put("k", tensor);
      var busy = new CountDownLatch(2);
      for (Runnable call :
          List.<Runnable>of(() -> store.put("k", tensor), () -> store.get("k", tensor))) {
        Thread.ofPlatform()
            .daemon()
            .start(() -> {
              while (true) {
                call.run();
                busy.countDown();
              }
            });
      }
      busy.await();
      System.out.println("busy");
      System.in.readAllBytes();
    }
  }

  private void killedClientsLeakNothing(Transport... transports) throws IOException {
    Server server = Server.SMALL;
    for (int death = 0; death < 5; death++) {
      Transport transport = transports[death % transports.length];
      Process victim = Programs.start(server, Victim.class.getName(), transport.name());
      try {
        assertThat(victim.inputReader(UTF_8).lines().anyMatch("busy"::equals)).isTrue();
      } finally {
        victim.destroyForcibly().onExit().join();
      }
    }
    try (var store = server.client().storeName("victims").transport(transports[0]).connect()) {
      store.delete("k");
      Tensor all = tensors.random(UINT8, 16 * MIB);
      store.put("k", all);
      assertSameBytes(store.get("k", tensors.arena), all);
      store.delete("k");
    }
  }

  @Test
  void killedShmClientsLeakNothing() throws IOException {
    killedClientsLeakNothing(Transport.SHM);
  }

  @Test
  @Tag("gpu")
  void killedCudaIpcClientsLeakNothing() throws IOException {
    assumeFalse(Device.visible().isEmpty(), "this machine has no GPU");
    killedClientsLeakNothing(Transport.CUDA_IPC);
  }

  /** Their leases take 30 s to lapse. */
  @Test
  @Tag("slow")
  void killedClientsOfTransportsThatCrossHostsLeakNothing() throws IOException {
    killedClientsLeakNothing(Transport.TCP, Transport.GRPC);
  }

  private static long mappedArenas() throws IOException {
    return Files.readAllLines(Path.of("/proc/self/maps")).stream()
        .filter(line -> line.contains("torchstore-arena"))
        .count();
  }

  @Test
  @Tag("slow")
  void aKilledStoreFailsEveryCallAndIsUnmappedAndItsSuccessorIsNoticed() throws Exception {
    Server server = Server.serve("256Mi");
    Tensor source = tensors.random(UINT8, 16 * MIB);
    var clients = new ArrayList<TorchStore>();
    var readers = new ArrayList<CompletableFuture<?>>();
    try (server) {
      for (Transport transport : List.of(Transport.SHM, Transport.TCP, Transport.GRPC)) {
        TorchStore client = server.client().transport(transport).connect();
        clients.add(client);
        client.put("k", source);
        Tensor held = client.get("k", tensors.arena);
        Runnable reads =
            () -> {
              while (true) {
                client.get("k", held);
                assertSameBytes(held, source);
              }
            };
        readers.add(
            CompletableFuture.runAsync(
                () -> fails(Kind.UNAVAILABLE, reads::run), task -> new Thread(task).start()));
      }
      assertThat(mappedArenas()).isPositive();
    }
    int port = HostAndPort.fromString(server.address()).getPort();
    readers.forEach(CompletableFuture::join);
    Eventually.holds(() -> mappedArenas() == 0);

    try (Server successor = Server.serve("256Mi", port)) {
      assertThat(successor.address()).isEqualTo(server.address());
      for (TorchStore client : clients) {
        fails(Kind.STORE_REPLACED, () -> client.waitFor("k", 1, Duration.ofMinutes(1)));
        client.put("k", source);
        assertSameBytes(client.get("k", tensors.arena), source);
        client.close();
      }
    }
  }

  @Test
  void aSocketOutOfReachIsAReportedFallback() throws Exception {
    Server server = Server.LARGE;
    Tensor source = tensors.random(UINT8, 16 * MIB);
    var warnings = new ArrayList<String>();
    Logger log = Logger.getLogger("io.torchstore.client");
    log.setFilter(record -> !warnings.add(record.getMessage()));
    try (var _ = server.socketHidden();
        var store = server.client().storeName("far").connect();
        var forced = server.client().storeName("far").transport(Transport.SHM).connect()) {
      store.put("k", source);
      assertSameBytes(store.get("k", tensors.arena), source);
      assertThat(store.stats().get(Transport.TCP))
          .isEqualTo(new TransportStats(16 * MIB, 16 * MIB, 2));
      assertThat(warnings).singleElement().asString().contains("to tcp", "out of reach");

      fails(Kind.TRANSPORT_UNAVAILABLE, () -> forced.put("k", source));
      TorchStoreException refusal =
          fails(Kind.TRANSPORT_UNAVAILABLE, () -> forced.get("k", source));
      assertThat(refusal).hasMessageContaining("shm is forced");
      assertThat(refusal.destinationDirty()).isFalse();
    } finally {
      log.setFilter(null);
    }
  }
}
