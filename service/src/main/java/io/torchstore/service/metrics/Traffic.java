package io.torchstore.service.metrics;

import static io.torchstore.wire.Direction.DIRECTION_DIRECT;
import static io.torchstore.wire.Direction.DIRECTION_IN;
import static io.torchstore.wire.Direction.DIRECTION_OUT;

import com.google.common.collect.HashBasedTable;
import com.google.common.collect.Table;
import io.micrometer.core.instrument.Counter;
import io.micrometer.core.instrument.MeterRegistry;
import io.micrometer.core.instrument.Tags;
import io.micrometer.core.instrument.Timer;
import io.torchstore.transport.registry.Transports;
import io.torchstore.wire.Direction;
import io.torchstore.wire.WholeCause;
import java.util.EnumSet;
import java.util.HashMap;
import java.util.List;
import java.util.Map;
import java.util.Optional;
import java.util.concurrent.TimeUnit;

/**
 * Owns the metrics of the transports. Every series exists from the start, so that its first event
 * shows in a rate. Clients name transports, so a name that is unknown makes no label.
 */
public final class Traffic {
  private static final Map<Direction, String> DIRECTIONS =
      Map.of(DIRECTION_IN, "in", DIRECTION_OUT, "out", DIRECTION_DIRECT, "direct");

  private record Flow(Counter bytes, Timer duration, Counter errors, Counter fallbacks) {}

  private record Cache(Counter hits, Counter misses) {}

  private record Saving(WholeCause cause, boolean intoGpu) {}

  private final Map<Saving, Counter> deltas = new HashMap<>();
  private final Table<String, Direction, Flow> flows = HashBasedTable.create();
  private final Map<String, Cache> caches = new HashMap<>();

  public Traffic(MeterRegistry meters) {
    for (String transport : Transports.NAMES) {
      Tags tags = Tags.of("transport", transport);
      caches.put(transport, new Cache(lookups(meters, tags, "hit"), lookups(meters, tags, "miss")));
      DIRECTIONS.forEach((direction, label) ->
          flows.put(transport, direction, register(meters, tags.and("direction", label))));
    }
    for (WholeCause cause : EnumSet.complementOf(EnumSet.of(WholeCause.UNRECOGNIZED))) {
      deltas.put(new Saving(cause, false), deltaBytes(meters, cause, "network"));
      deltas.put(new Saving(cause, true), deltaBytes(meters, cause, "gpu"));
    }
    // Only a group's sends use these.
    for (String backend : List.of("nccl", "gloo")) {
      flows.put(
          backend,
          DIRECTION_DIRECT,
          register(meters, Tags.of("transport", backend, "direction", "direct")));
    }
  }

  private static Flow register(MeterRegistry meters, Tags tags) {
    return new Flow(
        Counter.builder("torchstore.transfer")
            .baseUnit("bytes")
            .description("Bytes that went into a volume, out of one, or from client to client")
            .tags(tags)
            .register(meters),
        Series.histogram("torchstore.transfer.duration", "How long a copy took")
            .tags(tags)
            .register(meters),
        Counter.builder("torchstore.transfer.errors")
            .description("Copies that failed")
            .tags(tags)
            .register(meters),
        Counter.builder("torchstore.transfer.fallbacks")
            .description("Uses of a transport in place of a better one")
            .tags(tags)
            .register(meters));
  }

  private static Counter deltaBytes(MeterRegistry meters, WholeCause cause, String path) {
    Counter.Builder counter =
        cause == WholeCause.WHOLE_CAUSE_UNSPECIFIED
            ? Counter.builder("torchstore.delta.saved").description("Bytes that deltas spared")
            : Counter.builder("torchstore.delta.whole")
                .description("Bytes that went whole, and not as a delta")
                .tag("cause", Series.label(cause).replace("whole_cause_", ""));
    return counter.baseUnit("bytes").tag("path", path).register(meters);
  }

  /** Counts bytes that went whole for that cause, or with none bytes that a delta saved. */
  public void delta(WholeCause cause, boolean intoGpu, long bytes) {
    Optional.ofNullable(deltas.get(new Saving(cause, intoGpu)))
        .ifPresent(counter -> counter.increment((double) bytes));
  }

  private static Counter lookups(MeterRegistry meters, Tags tags, String result) {
    return Counter.builder("torchstore.handle.cache.lookups")
        .description("Searches for an arena's mapping, registration or connection")
        .tags(tags.and("result", result))
        .register(meters);
  }

  private Optional<Flow> flow(String transport, Direction direction) {
    return Optional.ofNullable(flows.get(transport, direction));
  }

  /** Counts bytes that went into or out of a volume of this process. */
  public void count(String transport, boolean inward, long bytes) {
    moved(transport, inward ? DIRECTION_IN : DIRECTION_OUT, bytes);
  }

  void moved(String transport, Direction direction, long bytes) {
    flow(transport, direction).ifPresent(flow -> flow.bytes.increment((double) bytes));
  }

  public void took(String transport, Direction direction, long nanos) {
    flow(transport, direction).ifPresent(flow -> flow.duration.record(nanos, TimeUnit.NANOSECONDS));
  }

  public void failed(String transport, Direction direction, int times) {
    flow(transport, direction).ifPresent(flow -> flow.errors.increment(times));
  }

  public void fellBackTo(String transport, Direction direction, int times) {
    flow(transport, direction).ifPresent(flow -> flow.fallbacks.increment(times));
  }

  public void lookedUp(String transport, int hits, int misses) {
    Cache cache = caches.get(transport);
    if (cache != null) {
      cache.hits.increment(hits);
      cache.misses.increment(misses);
    }
  }
}
