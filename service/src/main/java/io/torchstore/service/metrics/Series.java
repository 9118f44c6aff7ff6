package io.torchstore.service.metrics;

import io.micrometer.core.instrument.Timer;
import java.time.Duration;
import java.util.Locale;
import java.util.stream.LongStream;

/** What the store's metrics have in common. */
public final class Series {
  private static final Duration[] BUCKETS =
      LongStream.iterate(100_000, nanos -> nanos * 10)
          .flatMap(nanos -> LongStream.of(nanos, nanos * 5 / 2, nanos * 5))
          .limit(20)
          .mapToObj(Duration::ofNanos)
          .toArray(Duration[]::new);

  private Series() {}

  /** Its buckets run from 0.1 ms to 250 s: from a log record to a large model on a slow link. */
  public static Timer.Builder histogram(String name, String description) {
    return Timer.builder(name).description(description).serviceLevelObjectives(BUCKETS);
  }

  public static String label(Enum<?> value) {
    return value.name().toLowerCase(Locale.ROOT);
  }
}
