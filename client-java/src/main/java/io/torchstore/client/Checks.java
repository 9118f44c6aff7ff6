package io.torchstore.client;

import static io.torchstore.client.TorchStoreException.invalid;

import com.google.common.base.Ascii;
import com.google.common.base.Utf8;
import com.google.common.primitives.Longs;
import io.torchstore.protocol.StoreException;
import io.torchstore.protocol.layout.Form;
import java.time.Duration;
import java.util.List;

/** The checks of plain arguments. */
final class Checks {
  private static final int QUOTED_CHARS = 200;

  private Checks() {}

  static String quoted(String text) {
    return '"' + Ascii.truncate(text, QUOTED_CHARS, "...").replace("\n", "\\n") + '"';
  }

  /** Names an entry in a message. */
  static String label(String name) {
    return name.isEmpty() ? "the value" : "entry " + quoted(name);
  }

  static String text(String what, String text, int limitBytes) {
    int sizeBytes;
    try {
      sizeBytes = Utf8.encodedLength(text);
    } catch (IllegalArgumentException unpaired) {
      throw invalid(what + " is not valid Unicode");
    }
    if (sizeBytes > limitBytes) {
      throw invalid("%s has %d bytes, and the limit is %d".formatted(what, sizeBytes, limitBytes));
    }
    return text;
  }

  static long version(long number) {
    if (number < 0) {
      throw invalid("a version's number cannot be " + number);
    }
    return number;
  }

  static Duration positive(String what, Duration duration) {
    if (!duration.isPositive()) {
      throw invalid("%s must be above zero, not %s".formatted(what, duration));
    }
    return duration;
  }

  /** A copy of a shape whose size cannot overflow. */
  static List<Long> shape(DType dtype, long[] shape) {
    try {
      return new Form(dtype.name(), dtype.sizeBytes(), Longs.asList(shape)).shape();
    } catch (StoreException refusal) {
      throw invalid(refusal.getMessage());
    }
  }
}
