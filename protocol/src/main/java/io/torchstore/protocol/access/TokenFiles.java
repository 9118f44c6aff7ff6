package io.torchstore.protocol.access;

import static java.util.concurrent.TimeUnit.SECONDS;

import com.google.common.base.Suppliers;
import io.torchstore.protocol.Limits;
import io.torchstore.protocol.StoreException;
import java.io.IOException;
import java.lang.System.Logger;
import java.nio.file.Files;
import java.nio.file.Path;
import java.util.List;
import java.util.concurrent.atomic.AtomicReference;
import java.util.function.Supplier;

/** Reads files that have a token or a comment on each line. No message quotes what they hold. */
final class TokenFiles {
  private TokenFiles() {}

  static String checked(String token, String what) {
    if (token.length() > Limits.TOKEN_BYTES || !token.chars().allMatch(c -> c >= ' ' && c <= '~')) {
      throw StoreException.invalid(what + " must be at most 4,096 printable ASCII characters");
    }
    return token;
  }

  static List<String> read(Path file) {
    try {
      return Files.readString(file)
          .replace("\uFEFF", "")
          .lines()
          .map(String::strip)
          .filter(line -> !line.matches("(?s)|#+|#+\\s.*"))
          .map(line -> checked(line, "each line of " + file))
          .toList();
    } catch (IOException failure) {
      throw StoreException.invalid("cannot read %s as UTF-8 text (%s)".formatted(file, failure));
    }
  }

  static List<String> atLeastOne(Path file) {
    List<String> tokens = read(file);
    if (tokens.isEmpty()) {
      throw StoreException.invalid("there is no token in " + file);
    }
    return tokens;
  }

  /**
   * Reads now, and again on use after a second. A later failure, such as a file that is being
   * rewritten, leaves the last good result in force.
   */
  static <T> Supplier<T> following(Supplier<T> read) {
    var good = new AtomicReference<>(read.get());
    var complaint = new AtomicReference<>("");
    return Suppliers.memoizeWithExpiration(
        () -> {
          try {
            good.set(read.get());
            complaint.set("");
          } catch (StoreException unusable) {
            if (!unusable.getMessage().equals(complaint.getAndSet(unusable.getMessage()))) {
              System.getLogger(TokenFiles.class.getName())
                  .log(Logger.Level.WARNING, "Keeping the earlier tokens: " + complaint.get());
            }
          }
          return good.get();
        },
        1,
        SECONDS);
  }
}
