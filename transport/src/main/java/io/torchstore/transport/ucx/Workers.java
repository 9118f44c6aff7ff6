package io.torchstore.transport.ucx;

import io.torchstore.protocol.StoreException;
import io.torchstore.transport.memory.Gpu;
import java.time.Duration;
import java.util.HashMap;
import java.util.List;
import java.util.Map;
import org.jspecify.annotations.Nullable;

/** Owns this process's workers, one for each choice of devices. Each starts on first use. */
final class Workers {
  private static final int MOST_PEERS = 1024;
  private static final Duration IDLE = Duration.ofMinutes(5);

  private static final List<String> PORTS = Devices.HERE.rdmaPorts();
  private static final Map<Worker.Choice, Worker> STARTED = new HashMap<>();
  private static final Map<Worker.Choice, StoreException> FAILED = new HashMap<>();

  private Workers() {}

  /** Without a device, no library is loaded. */
  static boolean hasRdma() {
    return !PORTS.isEmpty() && Library.obstacle().isEmpty();
  }

  /**
   * With RDMA at both ends, the worker with the NIC nearest a GPU, or with all for host memory.
   * Otherwise the one with TCP, on the one interface that leads to the host.
   */
  static Worker choose(String host, boolean peerHasRdma, @Nullable Gpu gpu) {
    if (!peerHasRdma || !hasRdma()) {
      return started(new Worker.Choice(Devices.HERE.interfaceToward(host), false, null));
    }
    if (gpu == null) {
      return started(new Worker.Choice(String.join(",", PORTS), true, null));
    }
    CudaDevice device = CudaDevice.of(gpu);
    String port = Devices.HERE.nearest(PORTS, device.busAddress());
    return started(new Worker.Choice(port, true, Devices.HERE.hasGpuDirect() ? device : null));
  }

  private static synchronized Worker started(Worker.Choice choice) {
    StoreException before = FAILED.get(choice);
    if (before != null) {
      throw before;
    }
    try {
      return STARTED.computeIfAbsent(choice, _ -> new Worker(choice, MOST_PEERS, IDLE));
    } catch (StoreException refusal) {
      FAILED.put(choice, refusal);
      throw refusal;
    }
  }
}
