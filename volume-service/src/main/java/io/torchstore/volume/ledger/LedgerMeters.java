package io.torchstore.volume.ledger;

import io.micrometer.core.instrument.FunctionCounter;
import io.micrometer.core.instrument.Gauge;
import io.micrometer.core.instrument.MeterRegistry;
import io.micrometer.core.instrument.Tags;
import io.micrometer.core.instrument.binder.MeterBinder;
import io.torchstore.service.metrics.Series;
import io.torchstore.volume.arena.Allocator;
import io.torchstore.volume.arena.Arenas;
import io.torchstore.volume.ledger.Session.Purpose;
import java.util.function.LongSupplier;

/**
 * Shows one volume's memory, disk and leases at each scrape, which reads them under the ledger's
 * lock.
 */
public record LedgerMeters(String volume, Ledger ledger, Arenas arenas) implements MeterBinder {
  @Override
  public void bindTo(MeterRegistry meters) {
    arenas.poolNames().forEach(gpu -> bindPool(meters, gpu));
    bindDisk(meters, ledger.pieceTable.disk);
    for (Purpose purpose : Purpose.values()) {
      gauge("torchstore.leases", "Leases that are held", () -> ledger.leaseCount(purpose))
          .tag("purpose", Series.label(purpose))
          .register(meters);
    }
    counter(
            "torchstore.leases.abandoned",
            "Leases that ended because their client left or fell silent",
            () -> ledger.abandonedLeases)
        .register(meters);
    for (PieceTable.Eviction cause : PieceTable.Eviction.values()) {
      counter(
              "torchstore.copy.evictions",
              "Fan-out copies that the volume has let go",
              () -> ledger.pieceTable.evictions.count(cause))
          .tag("cause", Series.label(cause))
          .register(meters);
    }
  }

  private void bindPool(MeterRegistry meters, String gpu) {
    Allocator pool = arenas.pool(gpu);
    boolean onHost = gpu.equals(Arenas.HOST);
    Tags tags = Tags.of("tier", onHost ? "host" : "gpu", "gpu", gpu);
    gauge("torchstore.arena.capacity.bytes", "What the arenas may grow to", pool::capacityBytes)
        .tags(tags)
        .register(meters);
    gauge("torchstore.arena.mapped.bytes", "What the arenas have grown to", pool::grownBytes)
        .tags(tags)
        .register(meters);
    gauge(
            "torchstore.arena.used.bytes",
            "What pieces and fan-out copies take",
            () ->
                pool.capacityBytes()
                    - ledger.pieceTable.freeBytes(gpu)
                    - (onHost ? ledger.pieceTable.slots.freeBytes() : 0))
        .tags(tags)
        .register(meters);
    gauge(
            "torchstore.arena.copies.bytes",
            "What fan-out copies take",
            () -> onHost ? ledger.pieceTable.copyBytes() : 0)
        .tags(tags)
        .register(meters);
  }

  private void bindDisk(MeterRegistry meters, DiskCounts disk) {
    gauge("torchstore.disk.limit.bytes", "What pieces may take", () -> disk.limitBytes)
        .register(meters);
    gauge("torchstore.disk.used.bytes", "What they take", () -> disk.usedBytes).register(meters);
    gauge("torchstore.disk.unwritten.bytes", "What is yet to be written", () -> disk.unwrittenBytes)
        .register(meters);
    counter("torchstore.disk.written.bytes", "Written and flushed", () -> disk.writtenBytes)
        .register(meters);
    counter("torchstore.disk.loaded.bytes", "Read back and verified", () -> disk.loadedBytes)
        .register(meters);
    counter("torchstore.disk.scrubbed.bytes", "Read only to be verified", () -> disk.scrubbedBytes)
        .register(meters);
    counter("torchstore.disk.damaged.files", "Removed as damaged", () -> disk.damagedFiles)
        .register(meters);
    counter(
            "torchstore.disk.failed.writes",
            "Pieces whose first write failed",
            () -> disk.failedWrites)
        .register(meters);
  }

  private Gauge.Builder<?> gauge(String name, String description, LongSupplier value) {
    return Gauge.builder(name, () -> locked(value)).description(description).tag("volume", volume);
  }

  private FunctionCounter.Builder<?> counter(String name, String description, LongSupplier value) {
    return FunctionCounter.builder(name, ledger, _ -> locked(value))
        .description(description)
        .tag("volume", volume);
  }

  private double locked(LongSupplier value) {
    synchronized (ledger) {
      return (double) value.getAsLong();
    }
  }
}
