package io.torchstore.cli.options;

import com.google.common.primitives.Ints;
import io.torchstore.protocol.Addresses;
import io.torchstore.protocol.Durations;
import io.torchstore.protocol.Sizes;
import io.torchstore.protocol.StoreException;
import java.time.Duration;
import java.util.function.Supplier;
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

  public static final class Time implements ITypeConverter<Duration> {
    @Override
    public Duration convert(String text) {
      return parsed(() -> Durations.parse(text));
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

  public static final class Port implements ITypeConverter<Integer> {
    private static final int MOST = 65_535;

    @Override
    public Integer convert(String text) {
      Integer port = Ints.tryParse(text.strip());
      if (port == null || port < 0 || port > MOST) {
        throw new TypeConversionException("must be from 0 to %d, not %s".formatted(MOST, text));
      }
      return port;
    }
  }

  private static <T> T parsed(Supplier<T> parse) {
    try {
      return parse.get();
    } catch (StoreException refusal) {
      throw new TypeConversionException(refusal.getMessage());
    }
  }
}
