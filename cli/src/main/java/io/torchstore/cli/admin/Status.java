package io.torchstore.cli.admin;

import static java.util.stream.Collectors.joining;

import io.torchstore.cli.client.ClientCommand;
import io.torchstore.cli.client.Output;
import io.torchstore.cli.client.Table;
import io.torchstore.controller.view.Store;
import io.torchstore.controller.view.Volume;
import io.torchstore.protocol.Sizes;
import io.torchstore.wire.StoreStatus;
import java.util.List;
import picocli.CommandLine.Command;

/** {@code torchstore status}. */
@Command(
    name = "status",
    description = "Shows the store's totals, and each volume's state and use.")
public final class Status extends ClientCommand {
  record Report(Store store, List<Volume> volumes) {}

  @Override
  protected void run() {
    StoreStatus status;
    try (var catalog = new Catalog(options, "get the status")) {
      status = catalog.status();
    }
    var report = new Report(Store.of(status), Volume.allOf(status));
    print(
        report, totals(report.store) + "\n\n" + table(report.volumes) + obstacles(report.volumes));
  }

  private static String totals(Store store) {
    var table = new Table("Store", store.id());
    for (Store.Controller member : store.controllers()) {
      table.row("Controller", member.address() + " " + member.state());
    }
    return table
        .row("Format", store.format())
        .row("Volumes", "%d up of %d".formatted(store.volumesUp(), store.volumes()))
        .row(
            "Space",
            Sizes.format(store.usedBytes()) + " used of " + Sizes.format(store.capacityBytes()))
        .row(
            "Replication",
            "%d (pieces short of it: %d, lost: %d)"
                .formatted(store.replication(), store.piecesShort(), store.piecesLost()))
        .row("Keys", store.keys())
        .row("Store names", String.join(", ", store.storeNames()))
        .row("Being written", store.openVersions())
        .toString();
  }

  private static Table table(List<Volume> volumes) {
    var table =
        new Table(
            "VOLUME", "STATE", "NODE", "ADDRESS", "RDMA", "PIECES", "MEMORY", "USED", "CAPACITY");
    for (Volume volume : volumes) {
      for (Volume.Pool pool : volume.pools()) {
        table.row(
            volume.id(),
            volume.state(),
            volume.node(),
            volume.address(),
            volume.rdma() ? "yes" : "no",
            volume.pieces(),
            nameOf(pool),
            Sizes.format(pool.usedBytes()),
            Sizes.format(pool.capacityBytes()));
      }
    }
    return table;
  }

  private static String nameOf(Volume.Pool pool) {
    if (pool.gpu() != null) {
      return "GPU " + pool.gpu();
    }
    return pool.capacityBytes() > pool.memoryBytes() ? "host+disk" : "host";
  }

  private static String obstacles(List<Volume> volumes) {
    return volumes.stream()
        .filter(volume -> volume.obstacle() != null)
        .map(volume -> "The drain of %s is held up: %s".formatted(volume.id(), volume.obstacle()))
        .map(line -> "\n" + Output.escaped(line))
        .collect(joining());
  }
}
