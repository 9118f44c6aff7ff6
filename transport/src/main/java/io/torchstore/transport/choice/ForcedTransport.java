package io.torchstore.transport.choice;

import com.google.common.base.Ascii;
import io.torchstore.protocol.StoreException;
import java.util.List;
import java.util.Locale;
import java.util.Optional;
import java.util.stream.Stream;

/** Reads {@code TORCHSTORE_TRANSPORT}, for clients and volumes alike. */
public final class ForcedTransport {
  private static final String VARIABLE = "TORCHSTORE_TRANSPORT";
  private static final int QUOTED_CHARS = 200;
  private static final List<String> NAMES =
      Stream.concat(Stream.of("cuda-ipc", "shm"), Carriers.NAMES.stream()).toList();

  private ForcedTransport() {}

  /**
   * The transport's own name, if one is forced.
   *
   * @throws StoreException INVALID_INPUT if there is no such transport
   */
  public static Optional<String> ofEnvironment() {
    return parse(System.getenv().getOrDefault(VARIABLE, ""));
  }

  static Optional<String> parse(String value) {
    String name = value.strip().toLowerCase(Locale.ROOT).replace('_', '-');
    if (name.isEmpty()) {
      return Optional.empty();
    }
    if (!NAMES.contains(name)) {
      String shown = Ascii.truncate(value.strip(), QUOTED_CHARS, "...").replace("\n", "\\n");
      throw StoreException.invalid("%s is \"%s\", not one of %s".formatted(VARIABLE, shown, NAMES));
    }
    return Optional.of(name);
  }
}
