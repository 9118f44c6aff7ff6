package io.torchstore.cli.admin;

import io.torchstore.cli.client.ClientCommand;
import io.torchstore.cli.client.Exit;
import io.torchstore.cli.client.Failure;
import io.torchstore.protocol.Addresses;
import io.torchstore.protocol.access.LocalToken;
import picocli.CommandLine.Command;
import picocli.CommandLine.Option;

/** {@code torchstore token}. */
@Command(
    name = "token",
    description = {
      "Prints the token that a service made for itself, for curl or a browser.",
      "The service is one that this user started on this host, with no token. It makes a new one at"
          + " each start."
    })
public final class ShowToken extends ClientCommand {
  record Shown(String token, String path) {}

  @Option(
      names = "--path",
      description = "Prints the path of its file instead, which stays the same over restarts.")
  private boolean path;

  @Override
  protected void run() {
    String address = Addresses.parse(options.address()).getFirst();
    LocalToken.Found found =
        new LocalToken(address)
            .found()
            .orElseThrow(() ->
                new Failure(
                    Exit.NOT_FOUND,
                    "no service of this user that made its own token has its gRPC port at "
                        + address));
    var shown = new Shown(found.token(), found.file().toString());
    print(shown, path ? shown.path() : shown.token());
  }
}
