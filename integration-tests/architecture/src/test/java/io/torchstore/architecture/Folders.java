package io.torchstore.architecture;

import static com.tngtech.archunit.library.Architectures.layeredArchitecture;

import com.tngtech.archunit.lang.ArchRule;
import java.io.IOException;
import java.io.UncheckedIOException;
import java.nio.file.Files;
import java.nio.file.Path;
import java.util.List;
import java.util.regex.Pattern;

/** The table of Java folders in docs/design.md, read as a rule. */
final class Folders {
  private static final Path PAGE = Path.of("../../docs/design.md");
  private static final String HEADING = "| Folder | Holds | Packages | May use |";
  private static final Pattern CODE = Pattern.compile("`([^`]+)`");

  private Folders() {}

  /** A class of no folder breaks it, and so does a folder with no class. */
  static ArchRule rule() {
    var rule = layeredArchitecture().consideringOnlyDependenciesInLayers();
    for (String row : rows()) {
      String[] cells = row.split("\\|", -1);
      String folder = names(cells[1], "%s")[0];
      String[] used = names(cells[4], "%s");
      rule = rule.layer(folder).definedBy(names(cells[3], "io.torchstore.%s.."));
      rule =
          used.length == 0
              ? rule.whereLayer(folder).mayNotAccessAnyLayer()
              : rule.whereLayer(folder).mayOnlyAccessLayers(used);
    }
    return rule.ensureAllClassesAreContainedInArchitecture();
  }

  private static List<String> rows() {
    try {
      return Files.readAllLines(PAGE).stream()
          .dropWhile(line -> !line.equals(HEADING))
          .skip(2)
          .takeWhile(line -> line.startsWith("|"))
          .toList();
    } catch (IOException unreadable) {
      throw new UncheckedIOException(unreadable);
    }
  }

  private static String[] names(String cell, String format) {
    return CODE.matcher(cell)
        .results()
        .map(name -> format.formatted(name.group(1)))
        .toArray(String[]::new);
  }
}
