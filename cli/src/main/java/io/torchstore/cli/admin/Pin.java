package io.torchstore.cli.admin;

import io.torchstore.cli.client.Catalog;
import io.torchstore.cli.client.ClientCommand;
import org.jspecify.annotations.Nullable;
import picocli.CommandLine.Command;
import picocli.CommandLine.Parameters;

/** {@code torchstore pin}. */
@Command(name = "pin", description = "Keeps a version from eviction and from its ttl.")
public final class Pin extends ClientCommand {
  record Report(String key, long version, boolean pinned) {}

  @Parameters(index = "0", paramLabel = "KEY")
  private String key = "";

  @Parameters(
      index = "1",
      paramLabel = "VERSION",
      arity = "0..1",
      description = "Default: the last.")
  private @Nullable Long version;

  @Override
  protected void run() {
    try (var catalog = new Catalog(options, "pin \"%s\"".formatted(key))) {
      long number = version != null ? version : catalog.versions(key).getLast().getNumber();
      catalog.pin(key, number, true);
      print(new Report(key, number, true), "Pinned version %d.".formatted(number));
    }
  }
}
