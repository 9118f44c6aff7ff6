package io.torchstore.protocol.access;

import static java.nio.charset.StandardCharsets.UTF_8;
import static java.util.concurrent.TimeUnit.SECONDS;

import com.google.common.base.CharMatcher;
import com.google.common.base.Suppliers;
import io.torchstore.protocol.Limits;
import io.torchstore.protocol.StoreException;
import java.io.IOException;
import java.lang.System.Logger;
import java.nio.file.Files;
import java.nio.file.Path;
import java.util.ArrayList;
import java.util.List;
import java.util.concurrent.atomic.AtomicReference;
import java.util.function.BiFunction;
import java.util.function.Supplier;

/** Reads files that have a token or a comment on each line. No message quotes what they hold. */
final class TokenFiles {
  private static final CharMatcher PRINTABLE = CharMatcher.inRange(' ', '~');

  private TokenFiles() {}

  static String checked(String token, String what) {
    if (!isToken(token)) {
      throw StoreException.invalid(what + " must be at most 4,096 printable ASCII characters");
    }
    return token;
  }

  private static boolean isToken(String text) {
    return text.length() <= Limits.TOKEN_BYTES && PRINTABLE.matchesAllOf(text);
  }

  /**
   * The tokens that can be made out. What is wrong with the rest is added to {@code faults}. A line
   * with a space is prose, such as a heading or another language's comment, which could be guessed.
   */
  static List<String> read(Path file, List<String> faults) {
    List<String> lines;
    try {
      lines = new String(Files.readAllBytes(file), UTF_8).replace("\uFEFF", "").lines().toList();
    } catch (IOException failure) {
      faults.add("cannot read %s (%s)".formatted(file, failure));
      return List.of();
    }
    var tokens = new ArrayList<String>();
    for (int index = 0; index < lines.size(); index++) {
      String line = lines.get(index).strip();
      if (line.isEmpty() || line.startsWith("#")) {
        continue;
      }
      if (isToken(line) && !line.contains(" ")) {
        tokens.add(line);
      } else {
        faults.add(
            ("line %d of %s is neither a comment, which starts with #, nor a token: at most 4,096"
                    + " printable ASCII characters with no space, saved as UTF-8")
                .formatted(index + 1, file));
      }
    }
    return tokens;
  }

  static List<String> atLeastOne(Path file, List<String> faults) {
    List<String> tokens = read(file, faults);
    if (tokens.isEmpty()) {
      faults.add("there is no token in " + file);
    }
    return tokens;
  }

  /**
   * Reads now, when a fault is thrown, and again on use after a second, when it is logged. {@code
   * read} takes its last result, and a list to add faults to.
   */
  static <T> Supplier<T> reloading(T nothing, BiFunction<T, List<String>, T> read) {
    var atStart = new ArrayList<String>();
    var last = new AtomicReference<>(read.apply(nothing, atStart));
    if (!atStart.isEmpty()) {
      throw StoreException.invalid(atStart.getFirst());
    }
    var logged = new AtomicReference<List<String>>(List.of());
    return Suppliers.memoizeWithExpiration(
        () -> {
          var faults = new ArrayList<String>();
          last.set(read.apply(last.get(), faults));
          if (!faults.equals(logged.getAndSet(faults)) && !faults.isEmpty()) {
            System.getLogger(TokenFiles.class.getName())
                .log(Logger.Level.WARNING, "A token file needs mending: " + faults.getFirst());
          }
          return last.get();
        },
        1,
        SECONDS);
  }
}
