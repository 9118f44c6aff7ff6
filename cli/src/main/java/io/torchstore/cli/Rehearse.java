package io.torchstore.cli;

import io.torchstore.cli.client.ClientCommand;
import io.torchstore.cli.client.Exit;
import io.torchstore.cli.client.Failure;
import java.util.ArrayList;
import java.util.List;
import picocli.CommandLine.Command;

/**
 * Runs each client command against a new store, while the build records the classes that they use.
 * One that is missing here starts slowly.
 */
@Command(name = "rehearse", hidden = true)
final class Rehearse extends ClientCommand {
  @Override
  protected void run() {
    Main.execute("--help");
    for (String format : List.of("--json=false", "--json")) {
      play("bench", format, "--size=1Mi", "--rounds=1");
      play("doctor", format);
    }
  }

  private void play(String... command) {
    var arguments = new ArrayList<>(List.of(command));
    arguments.add("--address=" + options.address());
    if (Main.execute(arguments.toArray(String[]::new)) != 0) {
      throw new Failure(Exit.OTHER, "%s failed".formatted(arguments));
    }
  }
}
