package io.torchstore.cli.admin;

import static java.util.stream.Collectors.joining;

import io.torchstore.cli.client.Catalog;
import io.torchstore.cli.client.ClientCommand;
import io.torchstore.cli.client.Output;
import io.torchstore.cli.client.Table;
import io.torchstore.controller.rest.Leaseholders;
import io.torchstore.controller.view.Leaseholder;
import io.torchstore.controller.view.Store;
import io.torchstore.controller.view.Volume;
import io.torchstore.protocol.Sizes;
import io.torchstore.wire.StoreStatus;
import java.util.List;
import java.util.stream.Stream;
import picocli.CommandLine.Command;

/** {@code torchstore status}. */
@Command(
    name = "status",
    description = "Shows the store's totals, each volume's state and use, and who holds memory.")
public final class Status extends ClientCommand {
  private static final int HOLDERS_SHOWN = 20;

  record Report(
      Store store, List<Volume> volumes, List<Leaseholder> leaseholders, List<String> unanswered) {}

  @Override
  protected void run() {
    try (var catalog = new Catalog(options, "get the status")) {
      StoreStatus status = catalog.status();
      Leaseholders.Found found = catalog.askVolumes((all, token) -> all.list(status, token));
      var report =
          new Report(
              Store.of(status), Volume.allOf(status), found.leaseholders(), found.unanswered());
      print(
          report,
          totals(report.store)
              + "\n\n"
              + table(report.volumes)
              + obstacles(report.volumes)
              + holders(report.leaseholders)
              + lines(report.unanswered.stream().map(why -> "No leases are shown of " + why)));
    }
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
    return lines(
        volumes.stream()
            .filter(volume -> volume.obstacle() != null)
            .map(volume ->
                "The drain of %s is held up: %s".formatted(volume.id(), volume.obstacle())));
  }

  private static String holders(List<Leaseholder> holders) {
    var table =
        new Table(
            "HOLDER",
            "PROCESS",
            "TOKEN",
            "VOLUME",
            "STATE",
            "LEASES",
            "HOLDS",
            "BEYOND USED",
            "FOR",
            "SILENT");
    for (Leaseholder holder : holders.subList(0, Math.min(holders.size(), HOLDERS_SHOWN))) {
      table.row(
          holder.id(),
          holder.process(),
          holder.role(),
          holder.volume(),
          holder.state(),
          String.join(",", holder.purposes()),
          Sizes.format(holder.heldBytes()),
          Sizes.format(holder.uncountedBytes()),
          holder.holdingSeconds() + " s",
          holder.silentSeconds() + " s");
    }
    int more = holders.size() - HOLDERS_SHOWN;
    return (holders.isEmpty() ? "" : "\n\n" + table)
        + (more > 0 ? "\nAnd %d that hold less, which --json lists.".formatted(more) : "");
  }

  private static String lines(Stream<String> lines) {
    return lines.map(line -> "\n" + Output.escaped(line)).collect(joining());
  }
}
