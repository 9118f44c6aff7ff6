package io.torchstore.service.metrics;

import com.google.common.cache.CacheBuilder;
import io.torchstore.protocol.Limits;
import io.torchstore.wire.ClientReport;
import io.torchstore.wire.CopiesMade;
import io.torchstore.wire.Direction;
import io.torchstore.wire.HandleLookups;
import io.torchstore.wire.VersionLoaded;
import java.util.Map;
import java.util.concurrent.TimeUnit;

/**
 * Takes clients' reports into the metrics: each once, and none that no honest client could send.
 */
public final class ClientReports {
  private static final int IDS_REMEMBERED = 65_536;
  private static final long LONGEST_MICROS = TimeUnit.DAYS.toMicros(1);

  private final Map<Long, Boolean> taken =
      CacheBuilder.newBuilder().maximumSize(IDS_REMEMBERED).<Long, Boolean>build().asMap();
  private final Traffic traffic;
  private final boolean forVolume;

  private ClientReports(Traffic traffic, boolean forVolume) {
    this.traffic = traffic;
    this.forVolume = forVolume;
  }

  /** Counts no bytes that went from client to client. */
  public static ClientReports ofVolume(Traffic traffic) {
    return new ClientReports(traffic, true);
  }

  /** Counts no bytes but those that went from client to client. */
  public static ClientReports ofController(Traffic traffic) {
    return new ClientReports(traffic, false);
  }

  /** Returns whether the report is new. Its loads are checked, and left to the caller. */
  public boolean take(ClientReport report) {
    check(report);
    if (taken.put(report.getId(), true) != null) {
      return false;
    }
    report.getCopiesList().forEach(this::count);
    for (HandleLookups each : report.getLookupsList()) {
      traffic.lookedUp(each.getTransport(), each.getHits(), each.getMisses());
    }
    report
        .getDeltasList()
        .forEach(it -> traffic.delta(it.getCause(), it.getIntoGpu(), it.getBytes()));
    return true;
  }

  private void count(CopiesMade copies) {
    String transport = copies.getTransport();
    Direction direction = copies.getDirection();
    if (forVolume != (direction == Direction.DIRECTION_DIRECT)) {
      traffic.moved(transport, direction, copies.getUnseenBytes());
    }
    copies.getMicrosList().forEach(micros -> traffic.took(transport, direction, micros * 1000));
    traffic.failed(transport, direction, copies.getErrors());
    traffic.fellBackTo(transport, direction, copies.getFallbacks());
  }

  private static void check(ClientReport report) {
    long bytes = 0;
    long events = (long) report.getLoadsCount() + report.getDeltasCount();
    for (CopiesMade each : report.getCopiesList()) {
      Limits.check(
          "the size of what was copied", each.getUnseenBytes(), Limits.REPORT_BYTES - bytes);
      bytes += each.getUnseenBytes();
      each.getMicrosList().forEach(ClientReports::checkTime);
      events += each.getMicrosCount() + sum(each.getErrors(), each.getFallbacks());
    }
    for (HandleLookups each : report.getLookupsList()) {
      events += sum(each.getHits(), each.getMisses());
    }
    report
        .getDeltasList()
        .forEach(each ->
            Limits.check("the size of what was copied", each.getBytes(), Limits.REPORT_BYTES));
    report.getLoadsList().stream()
        .map(VersionLoaded::getMicrosAgo)
        .forEach(ClientReports::checkTime);
    Limits.check("the number of events in a report", events, Limits.REPORT_EVENTS);
  }

  private static void checkTime(long micros) {
    Limits.check("a reported time in microseconds", micros, LONGEST_MICROS);
  }

  private static long sum(int unsigned, int other) {
    return Integer.toUnsignedLong(unsigned) + Integer.toUnsignedLong(other);
  }
}
