package io.torchstore.cli.admin;

import io.torchstore.cli.client.Catalog;
import io.torchstore.cli.client.ClientCommand;
import io.torchstore.cli.client.Table;
import io.torchstore.controller.view.Key;
import io.torchstore.protocol.Sizes;
import io.torchstore.wire.ControllerGrpc;
import io.torchstore.wire.ListKeysReply;
import io.torchstore.wire.ListKeysRequest;
import java.util.ArrayList;
import java.util.List;
import java.util.Objects;
import picocli.CommandLine.Command;
import picocli.CommandLine.Parameters;

/** {@code torchstore ls}. */
@Command(name = "ls", description = "Lists keys, each with its newest version.")
public final class ListKeys extends ClientCommand {
  record Report(List<Key> keys) {}

  @Parameters(
      paramLabel = "PREFIX",
      arity = "0..1",
      description = "Whole components, split at a dot: v0 finds v0.x, and not v01.")
  private String prefix = "";

  @Override
  protected void run() {
    var request = ListKeysRequest.newBuilder().setSpace(options.storeName()).setWithNewest(true);
    if (!prefix.isEmpty()) {
      request.setPrefix(prefix);
    }
    var keys = new ArrayList<Key>();
    try (var catalog = new Catalog(options, "list the keys")) {
      while (true) {
        ListKeysReply page = catalog.ask(ControllerGrpc.getListKeysMethod(), request.build());
        keys.addAll(Key.allOf(page));
        if (!page.getMore()) {
          break;
        }
        request.setAfter(keys.getLast().key());
      }
    }
    var table = new Table("KEY", "VERSION", "STEP", "SIZE", "PINNED");
    for (Key key : keys) {
      table.row(
          key.key(),
          key.items() == null ? key.version() : "queue of " + key.items(),
          Objects.toString(key.step(), "-"),
          key.lost() ? "lost" : Sizes.format(key.sizeBytes()),
          key.pinned() ? "yes" : "no");
    }
    print(new Report(keys), table.toString());
  }
}
