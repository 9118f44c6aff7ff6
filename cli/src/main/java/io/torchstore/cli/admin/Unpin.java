package io.torchstore.cli.admin;

import io.torchstore.cli.client.Catalog;
import io.torchstore.cli.client.ClientCommand;
import io.torchstore.cli.client.Exit;
import io.torchstore.wire.VersionInfo;
import java.util.List;
import org.jspecify.annotations.Nullable;
import picocli.CommandLine.Command;
import picocli.CommandLine.Parameters;

/** {@code torchstore unpin}. */
@Command(name = "unpin", description = "Lets a pinned version go as any other would.")
public final class Unpin extends ClientCommand {
  @Parameters(index = "0", paramLabel = "KEY")
  private String key = "";

  @Parameters(
      index = "1",
      paramLabel = "VERSION",
      arity = "0..1",
      description = "Default: the only one that is pinned.")
  private @Nullable Long version;

  @Override
  protected void run() {
    try (var catalog = new Catalog(options, "unpin \"%s\"".formatted(key))) {
      long number = version != null ? version : onlyPinned(catalog);
      catalog.pin(key, number, false);
      print(new Pin.Report(key, number, false), "Unpinned version %d.".formatted(number));
    }
  }

  private long onlyPinned(Catalog catalog) {
    List<Long> pinned =
        catalog.versions(key).stream()
            .filter(VersionInfo::getPinned)
            .map(VersionInfo::getNumber)
            .toList();
    if (pinned.isEmpty()) {
      throw catalog.failure(Exit.NOT_FOUND, "no version of it is pinned");
    }
    if (pinned.size() > 1) {
      throw catalog.failure(Exit.BAD_INPUT, "versions %s are pinned. Name one.".formatted(pinned));
    }
    return pinned.getFirst();
  }
}
