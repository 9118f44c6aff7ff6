package io.torchstore.cli.probe;

import com.google.common.collect.HashBasedTable;
import com.google.common.collect.Iterables;
import io.torchstore.cli.client.Output;
import io.torchstore.cli.client.Table;
import io.torchstore.transport.registry.Transports;
import java.util.ArrayList;
import java.util.HashMap;
import java.util.LinkedHashMap;
import java.util.List;
import java.util.Locale;
import java.util.Map;
import java.util.Objects;
import java.util.stream.Stream;

/** Words paths: a matrix of speeds for each transport, and then each cause with its paths. */
final class Matrix {
  private static final int NAMED_PATHS = 8;

  private Matrix() {}

  static String of(List<PathResult> paths) {
    List<PathResult.End> ends =
        Stream.concat(paths.stream().map(PathResult::from), paths.stream().map(PathResult::to))
            .distinct()
            .toList();
    var numbers = new HashMap<PathResult.End, Integer>();
    ends.forEach(end -> numbers.put(end, numbers.size() + 1));
    var parts = new ArrayList<String>();
    for (String transport : Transports.NAMES) {
      List<PathResult> its =
          paths.stream().filter(path -> path.transport().equals(transport)).toList();
      if (!its.isEmpty()) {
        parts.add(transport + ", in GB/s\n" + table(its, ends, numbers));
      }
    }
    var byCause = new LinkedHashMap<String, List<String>>();
    for (PathResult path : Iterables.filter(paths, path -> !path.is("works"))) {
      String what =
          "%s %s: %s"
              .formatted(
                  path.transport(),
                  path.is("fails") ? "fails" : "is " + path.result(),
                  path.cause());
      byCause
          .computeIfAbsent(what, _ -> new ArrayList<>())
          .add("[%d] to [%d]".formatted(numbers.get(path.from()), numbers.get(path.to())));
    }
    byCause.forEach((cause, pairs) -> parts.add(Output.escaped(cause) + "\n  From " + some(pairs)));
    long working = paths.stream().filter(path -> path.bytesPerSecond() != null).count();
    long slow = paths.stream().filter(path -> path.is("slow")).count();
    long untested = paths.stream().filter(path -> path.is("untested")).count();
    parts.add(
        "%d paths work, of %d.".formatted(working, paths.size())
            + (slow > 0 ? " %d of them are slow.".formatted(slow) : "")
            + (untested > 0 ? " %d are untested.".formatted(untested) : ""));
    return String.join("\n\n", parts);
  }

  private static String some(List<String> pairs) {
    String named = String.join(", ", Iterables.limit(pairs, NAMED_PATHS));
    return pairs.size() > NAMED_PATHS
        ? "%s and %d more".formatted(named, pairs.size() - NAMED_PATHS)
        : named;
  }

  private static Table table(
      List<PathResult> paths, List<PathResult.End> ends, Map<PathResult.End, Integer> numbers) {
    var cells = HashBasedTable.<PathResult.End, PathResult.End, String>create();
    paths.forEach(path -> cells.put(path.to(), path.from(), cell(path)));
    List<PathResult.End> holders = ends.stream().filter(cells::containsColumn).toList();
    var table =
        new Table(
            Stream.concat(
                    Stream.of("INTO"),
                    holders.stream().map(end -> "FROM [%d]".formatted(numbers.get(end))))
                .toArray(String[]::new));
    for (PathResult.End reader :
        Iterables.filter(ends, end -> cells.containsRow(end) || cells.containsColumn(end))) {
      table.row(
          Stream.concat(
                  Stream.of("[%d] %s".formatted(numbers.get(reader), reader)),
                  holders.stream()
                      .map(holder -> Objects.requireNonNullElse(cells.get(reader, holder), "-")))
              .toArray());
    }
    return table;
  }

  private static String cell(PathResult path) {
    Long speed = path.bytesPerSecond();
    return speed == null
        ? path.result()
        : String.format(Locale.ROOT, "%.3g%s", speed / 1e9, path.is("slow") ? " slow" : "");
  }
}
