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
  /** For a store that takes everyone for its admin. */
  public static final Tokens NONE = new Tokens(Map::of, true);

  /** Weakest first. */
  private final Supplier<Map<Role, List<String>>> byRole;

  private final boolean trustsReaders;

  private Tokens(Supplier<Map<Role, List<String>>> byRole, boolean trustsReaders) {
    this.byRole = byRole;
    this.trustsReaders = trustsReaders;
  }

  public static Tokens only(String admin) {
    var byRole = Map.of(Role.ADMIN, List.of(TokenFiles.checked(admin, "TORCHSTORE_TOKEN")));
    return new Tokens(() -> byRole, true);
  }

  /** Follows a folder with a file for each role, as Kubernetes mounts a Secret. */
  public static Tokens in(Path folder, boolean trustsReaders) {
    return new Tokens(TokenFiles.following(() -> read(folder)), trustsReaders);
  }

  private static Map<Role, List<String>> read(Path folder) {
    var byRole = new EnumMap<Role, List<String>>(Role.class);
    for (Role role : Role.values()) {
      Path file = folder.resolve(role.toString());
      if (role == Role.ADMIN) {
        byRole.put(role, TokenFiles.atLeastOne(file));
      } else if (!Files.notExists(file)) {
        byRole.put(role, TokenFiles.read(file));
      }
    }
    return byRole;
  }

  public boolean areNeeded() {
    return !byRole.get().isEmpty();
  }

  /** The token that this service shows to the store's others. */
  public String own() {
    return byRole.get().getOrDefault(Role.ADMIN, List.of("")).getFirst();
  }

  /** {@code shown} is empty for none. A token that is in several files has the weakest role. */
  public Bearer bearerOf(String shown) {
    Map<Role, List<String>> known = byRole.get();
    if (known.isEmpty()) {
      return new Bearer("", Role.ADMIN, true);
    }
    for (var each : known.entrySet()) {
      for (String token : each.getValue()) {
        if (MessageDigest.isEqual(shown.getBytes(UTF_8), token.getBytes(UTF_8))) {
          return new Bearer(shown, each.getKey(), trustsReaders || each.getKey() != Role.READ);
        }
      }
    }
    throw new StoreException(
        ErrorCode.ACCESS_DENIED,
        (shown.isEmpty() ? "the store needs a token" : "the token is wrong")
            + ". Set TORCHSTORE_TOKEN to one of the store's.");
  }
}
