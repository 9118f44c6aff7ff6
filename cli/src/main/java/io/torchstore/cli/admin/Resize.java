package io.torchstore.cli.admin;

import io.torchstore.cli.client.Catalog;
import io.torchstore.cli.client.ClientCommand;
import io.torchstore.controller.view.Store;
import io.torchstore.wire.ControllerGrpc;
import io.torchstore.wire.ResizeRequest;
import picocli.CommandLine.Command;
import picocli.CommandLine.Parameters;

/** {@code torchstore resize}. */
@Command(
    name = "resize",
    description = {
      "Changes the number of controllers in the group. Needs an admin token.",
      "The members are the first so many of --peers. All of those must run, and name that many."
    })
public final class Resize extends ClientCommand {
  @Parameters(paramLabel = "COUNT", description = "1, 3, 5 or 7.")
  private int count;

  @Override
  protected void run() {
    try (var catalog = new Catalog(options, "resize the group")) {
      catalog.ask(
          ControllerGrpc.getResizeMethod(),
          ResizeRequest.newBuilder().setControllers(count).build());
      print(Store.of(catalog.status()), "The group has %d controller(s).".formatted(count));
    }
  }
}
