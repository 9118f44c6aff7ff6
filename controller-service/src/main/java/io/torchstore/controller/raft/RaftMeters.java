package io.torchstore.controller.raft;

import io.micrometer.core.instrument.Gauge;
import io.micrometer.core.instrument.MeterRegistry;
import io.micrometer.core.instrument.Timer;
import io.torchstore.service.metrics.Series;
import java.util.concurrent.TimeUnit;
import java.util.function.LongSupplier;
import java.util.function.Supplier;
import org.apache.ratis.server.DivisionInfo;
import org.apache.ratis.server.RaftServer;

/** Shows the log as this member sees it. Each member has its own series. */
final class RaftMeters {
  private final MeterRegistry meters;
  private final Timer commits;

  RaftMeters(RaftServer.Division member, LongSupplier withoutLog, MeterRegistry meters) {
    this.meters = meters;
    DivisionInfo info = member.getInfo();
    gauge(
        "leader", "1 if this member leads and takes commands", () -> info.isLeaderReady() ? 1 : 0);
    gauge("term", "The latest term that this member knows of", info::getCurrentTerm);
    gauge(
        "commit.index",
        "The last entry that this member knows to be committed",
        () -> member.getRaftLog().getLastCommittedIndex() + withoutLog.getAsLong());
    gauge(
        "applied.index",
        "The last entry in this member's catalog",
        () -> info.getLastAppliedIndex() + withoutLog.getAsLong());
    commits =
        Series.histogram("torchstore.raft.commit.duration", "From a command to its outcome")
            .register(meters);
  }

  private void gauge(String name, String description, Supplier<Number> value) {
    Gauge.builder("torchstore.raft." + name, value).description(description).register(meters);
  }

  void committed(long startNanos) {
    commits.record(System.nanoTime() - startNanos, TimeUnit.NANOSECONDS);
  }
}
