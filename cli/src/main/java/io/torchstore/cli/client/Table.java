package io.torchstore.cli.client;

import static com.google.common.base.Preconditions.checkArgument;
import static java.util.stream.Collectors.joining;

import java.util.ArrayList;
import java.util.Arrays;
import java.util.List;

/** Aligned columns, with a line for each row whatever its cells hold. */
public final class Table {
  private static final int GAP = 2;

  /** One long cell pushes only its own row aside. */
  private static final int MOST_PADDED = 80;

  private final List<List<String>> rows = new ArrayList<>();
  private final int[] widths;

  public Table(String... headings) {
    widths = new int[headings.length];
    row((Object[]) headings);
  }

  public Table row(Object... cells) {
    checkArgument(cells.length == widths.length);
    List<String> row = Arrays.stream(cells).map(cell -> Output.escaped(cell.toString())).toList();
    for (int column = 0; column < widths.length; column++) {
      widths[column] = Math.clamp(width(row.get(column)), widths[column], MOST_PADDED);
    }
    rows.add(row);
    return this;
  }

  private static int width(String cell) {
    return cell.codePoints().map(Table::width).sum();
  }

  private static int width(int letter) {
    if (Character.getType(letter) == Character.NON_SPACING_MARK) {
      return 0;
    }
    boolean wide =
        Character.isIdeographic(letter)
            || Character.isEmojiPresentation(letter)
            || (letter >= 0x3000 && letter <= 0x30ff) // Kana
            || (letter >= 0xac00 && letter <= 0xd7a3); // Hangul
    return wide ? 2 : 1;
  }

  private String line(List<String> row) {
    var line = new StringBuilder();
    for (int column = 0; column < widths.length; column++) {
      String cell = row.get(column);
      line.append(cell).repeat(' ', Math.max(0, widths[column] - width(cell)) + GAP);
    }
    return line.toString().stripTrailing();
  }

  @Override
  public String toString() {
    return rows.stream().map(this::line).collect(joining("\n"));
  }
}
