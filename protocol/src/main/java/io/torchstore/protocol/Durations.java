package io.torchstore.protocol;

import java.math.BigDecimal;
import java.time.Duration;
import java.util.Locale;
import java.util.regex.Matcher;
import java.util.regex.Pattern;

/** Times as people type them. */
public final class Durations {
  private static final Pattern TIME = Pattern.compile("(\\d{1,9}(?:\\.\\d+)?)\\s*(ms|s|m|min|h|)");

  private Durations() {}

  /** Seconds, unless it has a unit. */
  public static Duration parse(String text) {
    Matcher time = TIME.matcher(text.strip().toLowerCase(Locale.ROOT));
    if (time.matches()) {
      var unit =
          BigDecimal.valueOf(
              switch (time.group(2)) {
                case "ms" -> 1;
                case "m", "min" -> 60_000;
                case "h" -> 3_600_000;
                default -> 1000;
              });
      long millis = new BigDecimal(time.group(1)).multiply(unit).longValue();
      if (millis > 0) {
        return Duration.ofMillis(millis);
      }
    }
    throw StoreException.invalid(
        "\"%s\" is not a time above zero: write one such as 30s, 500ms or 2h".formatted(text));
  }
}
