package io.torchstore.transport.ucx;

import static java.util.Objects.requireNonNull;

import com.google.common.base.Suppliers;
import io.torchstore.protocol.StoreException;
import io.torchstore.transport.memory.Gpu;
import java.lang.foreign.Arena;
import java.time.Duration;
import java.util.HashMap;
import java.util.List;
import java.util.Map;
import java.util.function.Supplier;
import org.jspecify.annotations.Nullable;

/** Owns this process's workers, one for each choice of devices. Each starts on first use. */
final class Workers {
  private static final int MOST_PEERS = 1024;
  private static final Duration IDLE = Duration.ofMinutes(5);

  private static final List<String> PORTS = Devices.HERE.rdmaPorts();
  private static final Map<Worker.Choice, Worker> STARTED = new HashMap<>();
  private static final Map<Worker.Choice, StoreException> FAILED = new HashMap<>();

  /** Twice what Linux lets a process lock by default, which is too little for any arena. */
  private static final int TRIAL_BYTES = 16 << 20;

  private static final Supplier<String> WHY_NO_RDMA = Suppliers.memoize(Workers::tryRdma);

  private Workers() {}

  static boolean hasRdma() {
    return whyNoRdma().isEmpty();
  }

  static String whyNoRdma() {
    return requireNonNull(WHY_NO_RDMA.get());
  }

  /** An active port may have no address in this pod. Without a device, no library is loaded. */
  private static String tryRdma() {
    if (PORTS.isEmpty()) {
      return "no RDMA port is active, open to this process and allowed by UCX's variables";
    }
    try (var arena = Arena.ofConfined()) {
      withAllPorts().register(Local.of(arena.allocate(TRIAL_BYTES)), false).close();
      return "";
    } catch (StoreException refusal) {
      return String.valueOf(refusal.getMessage());
    }
  }

  static boolean isOneOfSeveral(String port) {
    return PORTS.size() > 1 && PORTS.contains(port);
  }

  /**
   * Before 1.16 UCX stripes no get, and with several ports it refuses a later UCX that has several.
   */
  private static Worker withAllPorts() {
    boolean stripes = Library.obstacle().isEmpty() && Library.version() >= 116;
    return started(
        new Worker.Choice(stripes ? String.join(",", PORTS) : PORTS.getFirst(), true, null));
  }

  /**
   * With RDMA at both ends, the worker with the NIC nearest a GPU, or for host memory with the
   * named port or else all. Otherwise the one with TCP, on the one interface that leads to the
   * host.
   */
  static Worker choose(String host, boolean peerHasRdma, @Nullable Gpu gpu, String port) {
    if (!peerHasRdma || !hasRdma()) {
      return started(new Worker.Choice(Devices.HERE.interfaceToward(host), false, null));
    }
    if (gpu == null) {
      return port.isEmpty() ? withAllPorts() : started(new Worker.Choice(port, true, null));
    }
    String nearest = Devices.HERE.nearest(PORTS, gpu.busAddress());
    return started(new Worker.Choice(nearest, true, Devices.HERE.hasGpuDirect() ? gpu : null));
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
