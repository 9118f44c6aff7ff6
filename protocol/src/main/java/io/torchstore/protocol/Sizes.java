package io.torchstore.protocol;

import java.math.BigDecimal;
import java.util.Locale;
import java.util.regex.Matcher;
import java.util.regex.Pattern;

/** Byte counts as people type and read them. */
public final class Sizes {
  private static final String PREFIXES = "KMGTP";
  private static final Pattern SIZE =
      Pattern.compile("(\\d+(?:\\.\\d+)?)\\s*(?:([KMGTP])(I?))?(B?)", Pattern.CASE_INSENSITIVE);

  /** A smaller number with no unit was hardly meant as bytes. Programs write larger ones. */
  private static final BigDecimal LEAST_BARE_BYTES = BigDecimal.valueOf(1 << 20);

  private Sizes() {}

  /** As in Kubernetes, {@code 8Gi} counts in powers of 1,024 and {@code 8G} in powers of 1,000. */
  public static long parse(String text) {
    Matcher size = SIZE.matcher(text.strip());
    if (!size.matches()) {
      throw StoreException.invalid(
          "\"%s\" is not a size: write one such as 512Mi, 8Gi or 1.5G".formatted(text));
    }
    var bytes = new BigDecimal(size.group(1));
    if (size.group(2) != null) {
      int power = PREFIXES.indexOf(size.group(2).toUpperCase(Locale.ROOT)) + 1;
      bytes = bytes.multiply(BigDecimal.valueOf(size.group(3).isEmpty() ? 1000 : 1024).pow(power));
    } else if (size.group(4).isEmpty()
        && bytes.signum() > 0
        && bytes.compareTo(LEAST_BARE_BYTES) < 0) {
      throw StoreException.invalid(
          "\"%1$s\" has no unit, and would mean %1$s bytes: write one such as %1$sGi or %1$sMi"
              .formatted(size.group(1)));
    }
    if (bytes.compareTo(BigDecimal.valueOf(Limits.PIECE_BYTES)) > 0) {
      throw StoreException.invalid("\"%s\" is above the limit of 1Pi".formatted(text));
    }
    return bytes.longValue();
  }

  public static String format(long bytes) {
    if (bytes < 1024) {
      return bytes + " B";
    }
    int power = Math.min((63 - Long.numberOfLeadingZeros(bytes)) / 10, PREFIXES.length());
    return String.format(
        Locale.ROOT, "%.1f %siB", bytes / Math.pow(1024, power), PREFIXES.charAt(power - 1));
  }
}
