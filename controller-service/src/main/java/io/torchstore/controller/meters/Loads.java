package io.torchstore.controller.meters;

import com.google.common.base.Ticker;
import com.google.common.cache.Cache;
import com.google.common.cache.CacheBuilder;
import io.micrometer.core.instrument.Counter;
import io.micrometer.core.instrument.MeterRegistry;
import io.micrometer.core.instrument.Timer;
import io.torchstore.service.metrics.ClientReports;
import io.torchstore.service.metrics.Series;
import io.torchstore.service.metrics.Traffic;
import io.torchstore.wire.ClientReport;
import io.torchstore.wire.VersionLoaded;
import java.util.OptionalLong;
import java.util.concurrent.TimeUnit;

/** Times versions from their commit to their loads, on this process's clock alone. */
public final class Loads {
  private static final int COMMITS_REMEMBERED = 16_384;

  private final Cache<Long, Long> committedNanos =
      CacheBuilder.newBuilder().maximumSize(COMMITS_REMEMBERED).build();
  private final Ticker clock;
  private final ClientReports reports;
  private final Counter commits;
  private final Timer commitToLoad;

  public Loads(MeterRegistry meters, Ticker clock) {
    this.clock = clock;
    reports = ClientReports.ofController(new Traffic(meters));
    commits =
        Counter.builder("torchstore.commits")
            .description("Versions that became the newest of their key")
            .register(meters);
    commitToLoad =
        Series.histogram(
                "torchstore.commit.to.load",
                "From a version's commit to the end of a client's first load of it")
            .register(meters);
  }

  public void published(long version) {
    committedNanos.put(version, clock.read());
    commits.increment();
  }

  public OptionalLong committedNanos(long version) {
    Long nanos = committedNanos.getIfPresent(version);
    return nanos == null ? OptionalLong.empty() : OptionalLong.of(nanos);
  }

  /** Answers Controller.Report. */
  public void take(ClientReport report) {
    long nowNanos = clock.read();
    if (reports.take(report)) {
      for (VersionLoaded load : report.getLoadsList()) {
        Long committed = committedNanos.getIfPresent(load.getVersion());
        if (committed != null) {
          // A timer passes over a negative time, which no true report gives.
          commitToLoad.record(
              nowNanos - committed - load.getMicrosAgo() * 1000, TimeUnit.NANOSECONDS);
        }
      }
    }
  }
}
