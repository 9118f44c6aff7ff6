package io.torchstore.cli.admin;

import static java.util.stream.Collectors.joining;

import com.google.common.base.Ascii;
import io.torchstore.cli.client.Catalog;
import io.torchstore.cli.client.ClientCommand;
import io.torchstore.cli.client.Table;
import io.torchstore.controller.view.Entry;
import io.torchstore.controller.view.Placement;
import io.torchstore.controller.view.Version;
import io.torchstore.protocol.Limits;
import io.torchstore.protocol.Sizes;
import io.torchstore.wire.ControllerGrpc;
import io.torchstore.wire.InspectRequest;
import io.torchstore.wire.Inspection;
import java.util.ArrayList;
import java.util.List;
import java.util.Objects;
import org.jspecify.annotations.Nullable;
import picocli.CommandLine.Command;
import picocli.CommandLine.Option;
import picocli.CommandLine.Parameters;
import tools.jackson.databind.json.JsonMapper;

/** {@code torchstore info}. */
@Command(name = "info", description = "Shows a key's versions, and one's pieces and entries.")
public final class Show extends ClientCommand {
  /** An imported model has its whole configuration there. */
  private static final int METADATA_SHOWN = 100;

  private static final int FIRST_FEW = 20;

  record Report(String key, List<Version> versions, Placement shown, List<Entry> entries) {}

  @Parameters(index = "0", paramLabel = "KEY")
  private String key = "";

  @Parameters(
      index = "1",
      paramLabel = "VERSION",
      arity = "0..1",
      description = "Default: the last.")
  private @Nullable Long version;

  @Option(names = "--all", description = "Lists every piece and entry, and not only the first 20.")
  private boolean all;

  @Override
  protected void run() {
    try (var catalog = new Catalog(options, "show \"%s\"".formatted(key))) {
      List<Version> versions = catalog.versions(key).stream().map(Version::of).toList();
      var request = InspectRequest.newBuilder().setEntries(all ? Limits.PAGE_ITEMS : FIRST_FEW);
      request
          .getVersionBuilder()
          .setKey(catalog.key(key))
          .setVersion(Objects.requireNonNullElse(version, versions.getLast().version()));
      var entries = new ArrayList<Entry>();
      Inspection page;
      do {
        page =
            catalog.ask(
                ControllerGrpc.getInspectMethod(), request.setFirstEntry(entries.size()).build());
        entries.addAll(Entry.allOf(page));
      } while (all && entries.size() < page.getEntryCount());
      Placement shown = Placement.of(page);
      print(
          new Report(key, versions, shown, entries),
          "%s%n%nVersion %d:%n%n%s%n%n%s"
              .formatted(
                  versions(versions),
                  shown.version().version(),
                  pieces(shown),
                  entries(shown, entries)));
    }
  }

  private static Table versions(List<Version> versions) {
    var table = new Table("VERSION", "STEP", "RUN", "SIZE", "PINNED", "METADATA");
    for (Version each : versions) {
      table.row(
          each.version(),
          Objects.toString(each.step(), "-"),
          Objects.toString(each.run(), "-"),
          each.lost() ? "lost" : Sizes.format(each.sizeBytes()),
          each.pinned() ? "yes" : "no",
          Ascii.truncate(
              JsonMapper.shared().writeValueAsString(each.metadata()), METADATA_SHOWN, "..."));
    }
    return table;
  }

  private String pieces(Placement shown) {
    var table = new Table("PIECE", "SIZE", "HELD BY");
    int count = all ? shown.pieces().size() : Math.min(FIRST_FEW, shown.pieces().size());
    for (int index = 0; index < count; index++) {
      Placement.Piece piece = shown.pieces().get(index);
      String holders = piece.holders().stream().map(Show::holder).collect(joining(", "));
      table.row(
          index, Sizes.format(piece.sizeBytes()), holders.isEmpty() ? "none: it is lost" : holders);
    }
    return table + more(shown.pieces().size() - count);
  }

  private static String holder(Placement.Holder holder) {
    String where = holder.volume() + (holder.gpu() == null ? "" : " on GPU " + holder.gpu());
    return switch (holder.kind()) {
      case STORED -> where;
      case COPY -> where + " (a copy)";
      case OFFER -> where + " (its writer)";
    };
  }

  private static String entries(Placement shown, List<Entry> entries) {
    var table = new Table("ENTRY", "DTYPE", "SHAPE", "BOXES");
    for (Entry entry : entries) {
      table.row(
          shown.stateDict() ? entry.name() : "-",
          entry.dtype(),
          entry.shape(),
          entry.parts().size());
    }
    return table + more(shown.entryCount() - entries.size());
  }

  private static String more(int count) {
    return count == 0 ? "" : "%nand %d more, which --all lists".formatted(count);
  }
}
