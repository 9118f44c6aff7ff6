package io.torchstore.cli.options;

import com.google.common.primitives.Ints;
import io.torchstore.protocol.Addresses;
import io.torchstore.protocol.Sizes;
import io.torchstore.protocol.StoreException;
import java.math.BigDecimal;
import java.time.Duration;
import java.util.Locale;
import java.util.function.Supplier;
import java.util.regex.Matcher;
import java.util.regex.Pattern;
import picocli.CommandLine.ITypeConverter;
import picocli.CommandLine.TypeConversionException;

/** Reads the values of options. picocli names the option in a refusal. */
public final class Values {
  private Values() {}

  public static final class Size implements ITypeConverter<Long> {
    @Override
    public Long convert(String text) {
      return parsed(() -> Sizes.parse(text));
    }
  }

  /** Seconds, unless it has a unit. */
  public static final class Time implements ITypeConverter<Duration> {
    private static final Pattern TIME =
        Pattern.compile("(\\d{1,9}(?:\\.\\d+)?)\\s*(ms|s|m|min|h|)");

    @Override
    public Duration convert(String text) {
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
      throw new TypeConversionException(
          "\"%s\" is not a time above zero: write one such as 30s, 500ms or 2h".formatted(text));
    }
  }

  public static final class HostName implements ITypeConverter<String> {
    @Override
    public String convert(String text) {
      return parsed(() -> Addresses.host(text));
    }
  }

  /** Stays one text, as in TORCHSTORE_ADDRESS. */
  public static final class AddressList implements ITypeConverter<String> {
    @Override
    public String convert(String text) {
      parsed(() -> Addresses.parse(text));
      return text.strip();
    }
  }

  public static final class Name implements ITypeConverter<String> {
    @Override
    public String convert(String text) {
      return word(text, 253);
    }
  }

  public static final class Id implements ITypeConverter<String> {
    @Override
    public String convert(String text) {
      return word(text, 64);
    }
  }

  public static final class Port extends Range {
    Port() {
      super(0, 65_535);
    }
  }

  public static final class Versions extends Range {
    Versions() {
      super(1, Integer.MAX_VALUE);
    }
  }

  public static final class VolumeCount extends Range {
    VolumeCount() {
      super(1, 256);
    }
  }

  public static final class Replication extends Range {
    Replication() {
      super(1, 8);
    }
  }

  public static final class Member extends Range {
    Member() {
      super(0, 6);
    }
  }

  abstract static class Range implements ITypeConverter<Integer> {
    private final int least;
    private final int most;

    Range(int least, int most) {
      this.least = least;
      this.most = most;
    }

    @Override
    public Integer convert(String text) {
      Integer value = Ints.tryParse(text.strip());
      if (value == null || value < least || value > most) {
        throw new TypeConversionException(
            "must be from %d to %d, not %s".formatted(least, most, text));
      }
      return value;
    }
  }

  private static String word(String text, int mostChars) {
    if (!text.matches("\\p{Graph}+") || text.length() > mostChars) {
      throw new TypeConversionException(
          "must be 1 to %d ASCII characters, with no space".formatted(mostChars));
    }
    return text;
  }

  private static <T> T parsed(Supplier<T> parse) {
    try {
      return parse.get();
    } catch (StoreException refusal) {
      throw new TypeConversionException(refusal.getMessage());
    }
  }
}
