package io.torchstore.cli.admin;

import io.torchstore.cli.client.Catalog;
import io.torchstore.cli.client.ClientCommand;
import io.torchstore.cli.client.Table;
import io.torchstore.controller.view.Reader;
import io.torchstore.wire.ControllerGrpc;
import io.torchstore.wire.ListReadersRequest;
import java.util.List;
import java.util.Locale;
import java.util.Objects;
import org.jspecify.annotations.Nullable;
import picocli.CommandLine.Command;
import picocli.CommandLine.Parameters;

/** {@code torchstore readers}. */
@Command(
    name = "readers",
    description = "Lists a key's subscribers, each with its version, lag and last sync's times.")
public final class ListReaders extends ClientCommand {
  record Report(List<Reader> readers) {}

  @Parameters(paramLabel = "KEY", arity = "0..1", description = "Default: every key.")
  private @Nullable String key;

  @Override
  protected void run() {
    List<Reader> readers;
    try (var catalog = new Catalog(options, "list the readers")) {
      var request = ListReadersRequest.newBuilder();
      if (key != null) {
        request.setKey(catalog.key(key));
      }
      readers =
          catalog
              .ask(ControllerGrpc.getListReadersMethod(), request.build())
              .getReadersList()
              .stream()
              .map(Reader::of)
              .toList();
      if (key != null && readers.isEmpty()) {
        catalog.versions(key); // Fails for a key that is mistyped.
      }
    }
    print(new Report(readers), table(readers).toString());
  }

  private static Table table(List<Reader> readers) {
    var table =
        new Table(
            "READER",
            "KEY",
            "PROCESS",
            "VERSION",
            "STEP",
            "STEPS BEHIND",
            "FOR",
            "PLAN",
            "FETCH",
            "WAIT",
            "COPY",
            "ENGINE",
            "ERROR");
    for (Reader each : readers) {
      Reader.Sync sync = each.lastSync();
      table.row(
          each.id(),
          each.key(),
          each.process(),
          Objects.toString(each.version(), "-"),
          Objects.toString(each.step(), "-"),
          Objects.toString(each.lagSteps(), "-"),
          time(each.lagSeconds()),
          time(sync.planSeconds()),
          time(sync.fetchSeconds()),
          time(sync.waitSeconds()),
          time(sync.copySeconds()),
          time(sync.engineSeconds()),
          Objects.toString(each.error(), "-"));
    }
    return table;
  }

  private static String time(double seconds) {
    if (seconds == 0) {
      return "-";
    }
    return seconds < 1
        ? String.format(Locale.ROOT, "%.1f ms", seconds * 1e3)
        : String.format(Locale.ROOT, "%.1f s", seconds);
  }
}
