package io.torchstore.controller.meters;

import static java.nio.charset.StandardCharsets.UTF_8;
import static java.util.Objects.requireNonNull;

import com.google.common.collect.Maps;
import com.google.common.hash.Hashing;
import io.micrometer.core.instrument.FunctionCounter;
import io.micrometer.core.instrument.Gauge;
import io.micrometer.core.instrument.MeterRegistry;
import io.torchstore.controller.catalog.Catalog;
import io.torchstore.controller.catalog.KeyName;
import io.torchstore.controller.catalog.QueueStats;
import io.torchstore.controller.raft.CatalogLog;
import java.time.Duration;
import java.util.HashMap;
import java.util.List;
import java.util.Map;
import java.util.function.Function;
import java.util.stream.Stream;

/** Gives each queue its gauges. One that is empty has left the catalog, and shows 0 for a while. */
public final class QueueMeters {
  /** Each adds four series. */
  private static final int MOST = 256;

  private static final Duration KEPT_EMPTY = Duration.ofHours(1);

  private final MeterRegistry meters;
  private final Map<KeyName, List<Gauge>> shown = new HashMap<>();
  private final Map<KeyName, Long> seenMillis = new HashMap<>();
  private final CatalogLog log;

  public QueueMeters(CatalogLog log, MeterRegistry meters) {
    this.log = log;
    this.meters = meters;
    Gauge.builder("torchstore.queues", this::look)
        .description("Queues that have an item")
        .register(meters);
    counter(
        "returned",
        "Taken items that were not acknowledged, and come again",
        Catalog::itemsReturned);
    counter("lost", "Items that were lost with their volumes", Catalog::itemsLost);
  }

  private void counter(String name, String description, Function<Catalog, Long> count) {
    FunctionCounter.builder("torchstore.queue.items." + name, log, _ -> log.read(count))
        .description(description)
        .register(meters);
  }

  private int look() {
    List<KeyName> queues = log.read(Catalog::queues);
    queues.stream().limit(MOST).forEach(this::show);
    forgetEmpty();
    return queues.size();
  }

  /** For a queue that is in use, though each scrape may find it empty. */
  public synchronized void show(KeyName key) {
    if (shown.containsKey(key) || shown.size() < MOST) {
      seenMillis.put(key, log.nowMillis());
      shown.computeIfAbsent(key, this::gauges);
    }
  }

  private synchronized void forgetEmpty() {
    long since = log.nowMillis() - KEPT_EMPTY.toMillis();
    for (KeyName key : List.copyOf(Maps.filterValues(seenMillis, seen -> seen < since).keySet())) {
      seenMillis.remove(key);
      requireNonNull(shown.remove(key)).forEach(meters::remove);
    }
  }

  private List<Gauge> gauges(KeyName key) {
    return Stream.of(
            gauge(key, "depth", "Items that are not acknowledged", QueueStats::ready)
                .tag("state", "ready"),
            gauge(key, "depth", "Items that are not acknowledged", QueueStats::taken)
                .tag("state", "taken"),
            gauge(key, "size.bytes", "Of the batches with an item left", QueueStats::sizeBytes),
            gauge(
                key,
                "age.seconds",
                "Since the oldest ready item was put",
                it -> it.ageMillis(log.nowMillis()) / 1e3))
        .map(each -> each.register(meters))
        .toList();
  }

  private Gauge.Builder<?> gauge(
      KeyName key, String name, String description, Function<QueueStats, Number> value) {
    return Gauge.builder(
            "torchstore.queue." + name, () -> value.apply(log.read(catalog -> catalog.queue(key))))
        .description(description)
        .tag("queue", label(key));
  }

  /** Whoever reads the metrics needs no token, and so is told no name. */
  public static String label(KeyName key) {
    return Hashing.sha256()
        .hashString(key.space() + '\0' + key.name(), UTF_8)
        .toString()
        .substring(0, 12);
  }
}
