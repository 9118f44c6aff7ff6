package io.torchstore.controller.meters;

import io.micrometer.core.instrument.FunctionCounter;
import io.micrometer.core.instrument.Gauge;
import io.micrometer.core.instrument.MeterRegistry;
import io.micrometer.core.instrument.binder.MeterBinder;
import io.torchstore.controller.catalog.Catalog;
import io.torchstore.controller.catalog.CatalogStats;
import io.torchstore.controller.raft.CatalogLog;
import io.torchstore.service.metrics.Series;
import java.util.function.ToIntFunction;

/** Shows the catalog's stats at each scrape. */
public record CatalogMeters(CatalogLog log) implements MeterBinder {
  @Override
  public void bindTo(MeterRegistry meters) {
    gauge("torchstore.keys", "Keys that hold a committed version", CatalogStats::keys)
        .register(meters);
    versions("committed", CatalogStats::versions).register(meters);
    versions("open", CatalogStats::openVersions).register(meters);
    volumes("present", CatalogStats::volumesPresent).register(meters);
    volumes("away", CatalogStats::volumesAway).register(meters);
    pieces("short", CatalogStats::piecesShort).register(meters);
    pieces("lost", CatalogStats::piecesLost).register(meters);
    for (CatalogStats.Removal cause : CatalogStats.Removal.values()) {
      FunctionCounter.builder(
              "torchstore.version.evictions",
              log,
              _ -> log.read(Catalog::stats).removals().getOrDefault(cause, 0L))
          .description("Committed versions that the catalog has let go")
          .tag("cause", Series.label(cause))
          .register(meters);
    }
  }

  private Gauge.Builder<?> versions(String state, ToIntFunction<CatalogStats> count) {
    return gauge("torchstore.versions", "Versions in the catalog", count).tag("state", state);
  }

  private Gauge.Builder<?> pieces(String state, ToIntFunction<CatalogStats> count) {
    return gauge("torchstore.pieces.at.risk", "Pieces that lack a replica, or all", count)
        .tag("state", state);
  }

  private Gauge.Builder<?> volumes(String state, ToIntFunction<CatalogStats> count) {
    return gauge("torchstore.volumes", "Volumes that have registered", count).tag("state", state);
  }

  private Gauge.Builder<?> gauge(
      String name, String description, ToIntFunction<CatalogStats> count) {
    return Gauge.builder(name, () -> count.applyAsInt(log.read(Catalog::stats)))
        .description(description);
  }
}
