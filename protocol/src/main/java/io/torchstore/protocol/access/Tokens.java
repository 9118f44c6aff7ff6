package io.torchstore.protocol.access;

import static java.nio.charset.StandardCharsets.UTF_8;

import io.torchstore.protocol.StoreException;
import io.torchstore.wire.ErrorCode;
import java.nio.file.Files;
import java.nio.file.Path;
import java.security.MessageDigest;
import java.util.EnumMap;
import java.util.List;
import java.util.Map;
import java.util.function.Supplier;

/** The tokens that a service takes. */
public final class Tokens {
  /**
   * @param byRole weakest first
   * @param admins the admin tokens, or while there are none the last that there were
   */
  private record Known(Map<Role, List<String>> byRole, List<String> admins) {
    static final Known NOTHING = new Known(Map.of(), List.of(""));
  }

  private static final String GIVEN = "Set TORCHSTORE_TOKEN to one of the store's.";
  private static final String MADE =
      "It made its own, which only its user's clients find, on its host and while TORCHSTORE_TOKEN"
          + " and TORCHSTORE_TOKEN_FILE are not set. \"torchstore token\" prints it.";

  /** For a store that takes everyone for its admin. */
  public static final Tokens NONE = new Tokens(() -> Known.NOTHING, true, GIVEN);

  private final Supplier<Known> known;
  private final boolean trustsReaders;
  private final String advice;

  private Tokens(Supplier<Known> known, boolean trustsReaders, String advice) {
    this.known = known;
    this.trustsReaders = trustsReaders;
    this.advice = advice;
  }

  public static Tokens only(String admin) {
    return only(TokenFiles.checked(admin, "TORCHSTORE_TOKEN"), GIVEN);
  }

  public static Tokens only(OwnToken own) {
    return only(own.token, MADE);
  }

  private static Tokens only(String admin, String advice) {
    var known = new Known(Map.of(Role.ADMIN, List.of(admin)), List.of(admin));
    return new Tokens(() -> known, true, advice);
  }

  /**
   * Follows a folder with a file for each role, as Kubernetes mounts a Secret. Only what the files
   * hold now is taken, whatever else is wrong with them.
   */
  public static Tokens in(Path folder, boolean trustsReaders) {
    return new Tokens(
        TokenFiles.reloading(Known.NOTHING, (last, faults) -> read(folder, last, faults)),
        trustsReaders,
        GIVEN);
  }

  private static Known read(Path folder, Known last, List<String> faults) {
    var byRole = new EnumMap<Role, List<String>>(Role.class);
    List<String> admins = TokenFiles.atLeastOne(folder.resolve(Role.ADMIN.toString()), faults);
    byRole.put(Role.ADMIN, admins);
    for (Role role : List.of(Role.READ, Role.WRITE)) {
      Path file = folder.resolve(role.toString());
      if (!Files.notExists(file)) {
        byRole.put(role, TokenFiles.read(file, faults));
      }
    }
    return new Known(byRole, admins.isEmpty() ? last.admins : admins);
  }

  public boolean areNeeded() {
    return !known.get().byRole.isEmpty();
  }

  /** The token that this service shows to the store's others. */
  public String own() {
    return known.get().admins.getFirst();
  }

  /** {@code shown} is empty for none. A token that is in several files has the weakest role. */
  public Bearer bearerOf(String shown) {
    Known now = known.get();
    if (now.byRole.isEmpty()) {
      return new Bearer("", Role.ADMIN, true);
    }
    for (var each : now.byRole.entrySet()) {
      if (isAmong(shown, each.getValue())) {
        return new Bearer(shown, each.getKey(), trustsReaders || each.getKey() != Role.READ);
      }
    }
    // The file may be half-written, and the store's other services must not give up for that.
    if (isAmong(shown, now.admins)) {
      throw new StoreException(
          ErrorCode.UNAVAILABLE,
          "the service's file of admin tokens is unusable, as its log says",
          StoreException.BRIEFLY);
    }
    throw new StoreException(
        ErrorCode.ACCESS_DENIED,
        (shown.isEmpty() ? "the store needs a token. " : "the token is wrong. ") + advice);
  }

  static boolean isAmong(String shown, List<String> tokens) {
    for (String token : tokens) {
      if (MessageDigest.isEqual(shown.getBytes(UTF_8), token.getBytes(UTF_8))) {
        return true;
      }
    }
    return false;
  }
}
