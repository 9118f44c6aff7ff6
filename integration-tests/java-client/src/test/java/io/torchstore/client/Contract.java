package io.torchstore.client;

import static io.torchstore.client.DType.UINT8;
import static org.assertj.core.api.Assertions.assertThat;
import static org.junit.jupiter.api.Assumptions.assumeFalse;
import static org.junit.jupiter.api.Assumptions.assumeTrue;

import io.torchstore.transport.cuda.Device;
import java.util.ArrayList;
import java.util.List;
import java.util.concurrent.ExecutorService;
import java.util.concurrent.Executors;
import org.junit.jupiter.api.AfterEach;
import org.junit.jupiter.api.BeforeEach;

/** What must hold on every transport, which is forced, with tensors on the host or on a GPU. */
abstract class Contract
    implements LayoutContract, VersionContract, SourceContract, LargeCopyContract {
  final Tensors tensors;
  TorchStore store;

  private final Transport transport;
  private final boolean needsGpu;
  private final List<TorchStore> clients = new ArrayList<>();
  private final ExecutorService threads = Executors.newCachedThreadPool();

  Contract(Transport transport, boolean onGpu) {
    this.transport = transport;
    tensors = new Tensors(onGpu);
    needsGpu = onGpu || transport == Transport.CUDA_IPC;
  }

  @BeforeEach
  void connect() {
    assumeTrue(!needsGpu || !Device.visible().isEmpty(), "this machine has no GPU");
    if (transport == Transport.UCX) {
      assumeUcx();
    }
    store = connect(Server.LARGE);
  }

  /** Loading libucp here to find out would take the JVM's signal handlers. */
  private void assumeUcx() {
    try (TorchStore probe = Server.LARGE.client().transport(transport).connect()) {
      probe.put("k", tensors.zeros(UINT8, 1));
      probe.delete("k");
    } catch (TorchStoreException refusal) {
      assumeFalse(refusal.getMessage().contains("UCX cannot be loaded"), refusal.getMessage());
      throw refusal;
    }
  }

  @Override
  public Transport transport() {
    return transport;
  }

  @Override
  public Tensors tensors() {
    return tensors;
  }

  @Override
  public TorchStore store() {
    return store;
  }

  @Override
  public ExecutorService threads() {
    return threads;
  }

  @Override
  public TorchStore connect(Server server) {
    clients.add(server.client().transport(transport).connect());
    return clients.getLast();
  }

  @AfterEach
  void onlyTheForcedTransportWasUsed() {
    threads.shutdownNow();
    threads.close();
    for (TorchStore client : clients) {
      client.delete("k");
      client.close();
      client
          .stats()
          .forEach((each, stats) -> {
            assertThat(stats.fallbacks()).isZero();
            assertThat(each == transport ? 0 : stats.bytesRead() + stats.bytesWritten()).isZero();
          });
    }
    tensors.close();
  }
}
