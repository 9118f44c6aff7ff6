package io.torchstore.protocol;

import java.util.function.Function;
import org.jspecify.annotations.Nullable;

/** Refuses a setting's value. A property's name ends as that of its option does. */
public final class OptionChecks {
  private OptionChecks() {}

  public static void that(boolean holds, String option, String otherwise) {
    if (!holds) {
      throw invalid(option, otherwise);
    }
  }

  public static void inRange(String option, int value, int least, int most) {
    if (value < least || value > most) {
      throw invalid(option, "must be from %d to %d, not %d".formatted(least, most, value));
    }
  }

  /** A value that is not set passes. */
  public static void parses(String option, @Nullable String text, Function<String, ?> parse) {
    if (text != null) {
      var _ = parsed(option, text, parse);
    }
  }

  public static <T> T parsed(String option, String text, Function<String, T> parse) {
    try {
      return parse.apply(text);
    } catch (StoreException refusal) {
      throw invalid(option, refusal.getMessage());
    }
  }

  private static StoreException invalid(String option, String cause) {
    return StoreException.invalid("Invalid value for option '--%s': %s".formatted(option, cause));
  }
}
