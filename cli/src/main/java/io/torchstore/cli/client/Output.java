package io.torchstore.cli.client;

import java.util.List;
import tools.jackson.core.util.DefaultIndenter;
import tools.jackson.core.util.DefaultPrettyPrinter;
import tools.jackson.core.util.Separators;
import tools.jackson.databind.json.JsonMapper;

/** Results go to standard output, and all else to standard error. */
public final class Output {
  private static final int NAMES_SHOWN = 5;

  private Output() {}

  /** Shows what a terminal would act on, or not show, as escapes. */
  public static String escaped(String text) {
    var shown = new StringBuilder();
    for (int i = 0; i < text.length(); i++) {
      char letter = text.charAt(i);
      switch (letter) {
        case '\n' -> shown.append("\\n");
        case '\r' -> shown.append("\\r");
        case '\t' -> shown.append("\\t");
        default -> shown.append(steers(letter) ? "\\u%04x".formatted((int) letter) : letter);
      }
    }
    return shown.toString();
  }

  /** Controls, line breaks, and the marks that turn the direction of what follows. */
  private static boolean steers(char letter) {
    return Character.isISOControl(letter)
        || (letter >= 0x2028 && letter <= 0x202e)
        || (letter >= 0x2066 && letter <= 0x2069);
  }

  /** The first few, for a message. */
  public static String some(List<String> names) {
    int shown = Math.min(names.size(), NAMES_SHOWN);
    return String.join(", ", names.subList(0, shown))
        + (shown < names.size() ? " and %d more".formatted(names.size() - shown) : "");
  }

  /** An error or a notice, as one line. */
  public static void say(String message) {
    System.err.println("torchstore: " + escaped(message));
  }

  static void print(String text) {
    if (!text.isEmpty()) {
      System.out.println(text);
    }
    if (System.out.checkError()) {
      throw new Failure(Exit.OTHER, "cannot write to standard output");
    }
  }

  static String json(Record value) {
    var separators =
        Separators.createDefaultInstance()
            .withObjectNameValueSpacing(Separators.Spacing.AFTER)
            .withObjectEmptySeparator("")
            .withArrayEmptySeparator("");
    var layout = new DefaultPrettyPrinter(separators).withArrayIndenter(new DefaultIndenter());
    return JsonMapper.shared().writer().with(layout).writeValueAsString(value);
  }
}
