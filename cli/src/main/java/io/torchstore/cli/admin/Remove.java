package io.torchstore.cli.admin;

import static java.util.stream.Collectors.joining;

import io.torchstore.cli.client.ClientCommand;
import io.torchstore.wire.ControllerGrpc;
import io.torchstore.wire.DeleteRequest;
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
      catalog.ask(ControllerGrpc.getDeleteMethod(), request.build());
    }
    print(new Report(keys), "");
  }
}
