package io.torchstore.volume.traffic;

import io.micrometer.core.instrument.Counter;
import io.micrometer.core.instrument.MeterRegistry;
import java.util.HashMap;
import java.util.List;
import java.util.Map;

/** Counts the bytes that go into and out of this process's volumes. */
public final class Traffic {
  private static final List<String> TRANSPORTS = List.of("cuda-ipc", "shm", "ucx", "tcp", "grpc");

  private final Map<String, Counter> in = new HashMap<>();
  private final Map<String, Counter> out = new HashMap<>();

  public Traffic(MeterRegistry registry) {
    for (String transport : TRANSPORTS) {
      in.put(transport, counter(registry, transport, "in"));
      out.put(transport, counter(registry, transport, "out"));
    }
  }

  private static Counter counter(MeterRegistry registry, String transport, String direction) {
    return Counter.builder("torchstore.transfer")
        .baseUnit("bytes")
        .description("Bytes that the volume moved itself, or that a client confirmed")
        .tags("transport", transport, "direction", direction)
        .register(registry);
  }

  /** Clients name the transport, so a name that is unknown makes no label. */
  public void count(String transport, boolean inward, long bytes) {
    Counter counter = (inward ? in : out).get(transport);
    if (counter != null) {
      counter.increment((double) bytes);
    }
  }
}
