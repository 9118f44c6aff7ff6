package io.torchstore.operator.children;

import static java.util.Objects.requireNonNull;

import java.security.SecureRandom;
import java.util.HexFormat;
import java.util.List;
import java.util.Map;
import java.util.Optional;
import java.util.TreeMap;
import java.util.function.Function;

/** The text of each role's file. It may have several lines, of which the first is handed out. */
public final class Tokens {
  private static final SecureRandom RANDOM = new SecureRandom();
  private final Map<String, String> files = new TreeMap<>();

  /** A role that has no text there gets a new token. */
  public Tokens(Function<String, Optional<String>> textOf) {
    for (String role : List.of("admin", "write", "read")) {
      files.put(role, textOf.apply(role).orElseGet(Tokens::fresh));
    }
  }

  private static String fresh() {
    byte[] bytes = new byte[32];
    RANDOM.nextBytes(bytes);
    return HexFormat.of().formatHex(bytes);
  }

  Map<String, String> files() {
    return files;
  }

  public String of(String role) {
    String text = requireNonNull(files.get(role)).replace("\uFEFF", "");
    return text.lines()
        .map(String::strip)
        .filter(line -> !line.isEmpty() && !line.startsWith("#"))
        .findFirst()
        .orElse("");
  }
}
