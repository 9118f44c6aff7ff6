package io.torchstore.cli.admin;

import static java.util.stream.Collectors.joining;

import io.torchstore.cli.client.Catalog;
import io.torchstore.cli.client.ClientCommand;
import io.torchstore.cli.client.Exit;
import io.torchstore.wire.ControllerGrpc;
import io.torchstore.wire.DeleteRequest;
import io.torchstore.wire.ListVersionsRequest;
import java.util.List;
import java.util.UUID;
import picocli.CommandLine.Command;
import picocli.CommandLine.Option;
import picocli.CommandLine.Parameters;

/** {@code torchstore rm}. */
@Command(name = "rm", description = "Removes every version of some keys, pinned ones too.")
public final class Remove extends ClientCommand {
  record Report(List<String> removed) {}

  @Parameters(
      paramLabel = "KEY",
      arity = "1..*",
      description = "If one is missing, none is removed.")
  private List<String> keys = List.of();

  @Option(
      names = {"-f", "--force"},
      description = "Ignores missing keys, and clears half-written ones.")
  private boolean force;

  @Override
  protected void run() {
    String quoted = keys.stream().collect(joining("\", \"", "\"", "\""));
    try (var catalog = new Catalog(options, "remove " + quoted)) {
      var request =
          DeleteRequest.newBuilder().setRequestId(UUID.randomUUID().toString()).setMissingOk(force);
      keys.forEach(key -> request.addKeys(catalog.key(key)));
      if (!force && keys.size() > 1) {
        keys.forEach(key -> checkExists(catalog, key));
      }
      catalog.ask(ControllerGrpc.getDeleteMethod(), request.build());
    }
    print(new Report(keys), "");
  }

  /** The controller's own refusal does not say which key is missing. */
  private static void checkExists(Catalog catalog, String key) {
    var request = ListVersionsRequest.newBuilder().setKey(catalog.key(key)).build();
    if (catalog.ask(ControllerGrpc.getListVersionsMethod(), request).getVersionsCount() == 0) {
      throw catalog.failure(Exit.NOT_FOUND, "there is no such key as \"%s\"".formatted(key));
    }
  }
}
