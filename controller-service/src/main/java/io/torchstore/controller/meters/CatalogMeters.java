package io.torchstore.controller.meters;

import io.micrometer.core.instrument.FunctionCounter;
import io.micrometer.core.instrument.Gauge;
import io.micrometer.core.instrument.MeterRegistry;
import io.micrometer.core.instrument.binder.MeterBinder;
import io.torchstore.controller.catalog.Catalog;
import io.torchstore.controller.catalog.Census;
import io.torchstore.controller.raft.CatalogLog;
import io.torchstore.metrics.Series;
import java.util.function.ToIntFunction;

/** Shows the catalog's census at each scrape. */
public record CatalogMeters(CatalogLog log) implements MeterBinder {
  @Override
  public void bindTo(MeterRegistry meters) {
    gauge("torchstore.keys", "Keys that hold a committed version", Census::keys).register(meters);
    versions("committed", Census::versions).register(meters);
    versions("open", Census::openVersions).register(meters);
    volumes("present", Census::volumesPresent).register(meters);
    volumes("away", Census::volumesAway).register(meters);
    pieces("short", Census::piecesShort).register(meters);
    pieces("lost", Census::piecesLost).register(meters);
    for (Census.Removal cause : Census.Removal.values()) {
      FunctionCounter.builder(
              "torchstore.version.evictions",
              log,
              _ -> log.read(Catalog::census).removals().getOrDefault(cause, 0L))
          .description("Committed versions that the catalog has let go")
          .tag("cause", Series.label(cause))
          .register(meters);
    }
  }

  private Gauge.Builder<?> versions(String state, ToIntFunction<Census> count) {
    return gauge("torchstore.versions", "Versions in the catalog", count).tag("state", state);
  }

  private Gauge.Builder<?> pieces(String state, ToIntFunction<Census> count) {
    return gauge("torchstore.pieces.at.risk", "Pieces that lack a replica, or all", count)
        .tag("state", state);
  }

  private Gauge.Builder<?> volumes(String state, ToIntFunction<Census> count) {
    return gauge("torchstore.volumes", "Volumes that have registered", count).tag("state", state);
  }

  private Gauge.Builder<?> gauge(String name, String description, ToIntFunction<Census> count) {
    return Gauge.builder(name, () -> count.applyAsInt(log.read(Catalog::census)))
        .description(description);
  }
}
