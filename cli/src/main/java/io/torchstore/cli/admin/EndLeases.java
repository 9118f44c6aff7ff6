package io.torchstore.cli.admin;

import static java.util.stream.Collectors.joining;

import io.torchstore.cli.client.Catalog;
import io.torchstore.cli.client.ClientCommand;
import io.torchstore.cli.client.Exit;
import io.torchstore.cli.client.Output;
import io.torchstore.controller.rest.Leaseholders;
import io.torchstore.controller.view.Leaseholder;
import io.torchstore.protocol.Sizes;
import io.torchstore.wire.StoreStatus;
import picocli.CommandLine.Command;
import picocli.CommandLine.Parameters;

/** {@code torchstore end-leases}. */
@Command(
    name = "end-leases",
    description = {
      "Takes back the memory that a client holds. Needs an admin token.",
      "Its reads under way fail unless they end within seconds, and its puts are aborted."
    })
public final class EndLeases extends ClientCommand {
  @Parameters(paramLabel = "HOLDER", description = "As status shows it.")
  private String holder = "";

  @Override
  protected void run() {
    try (var catalog = new Catalog(options, "end the leases of " + holder)) {
      StoreStatus status = catalog.status();
      Leaseholders.Found ended = catalog.askVolumes((all, token) -> all.end(holder, status, token));
      print(ended, ended.leaseholders().stream().map(EndLeases::line).collect(joining("\n")));
      if (!ended.unanswered().isEmpty()) {
        throw catalog.failure(
            Exit.UNAVAILABLE, "it may hold more on " + Output.some(ended.unanswered()));
      }
    }
  }

  private static String line(Leaseholder ended) {
    String line =
        "Ended its leases on %s of volume %s."
            .formatted(Sizes.format(ended.heldBytes()), ended.volume());
    return Output.escaped(
        ended.state() == Leaseholder.Hold.LINGERING
            ? line + " It may still use that memory, which stays until it runs again or exits."
            : line);
  }
}
