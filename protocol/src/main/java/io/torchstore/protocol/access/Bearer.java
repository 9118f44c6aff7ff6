package io.torchstore.protocol.access;

import io.grpc.Context;
import io.torchstore.protocol.StoreException;
import io.torchstore.wire.ErrorCode;

/**
 * Whoever has shown a token.
 *
 * @param trusted whether it may have handles by which it could write to memory
 */
public record Bearer(String token, Role role, boolean trusted) {
  /** That of the gRPC call under way. */
  public static final Context.Key<Bearer> CURRENT =
      Context.keyWithDefault("bearer", new Bearer("", Role.READ, false));

  public void require(Role needed) {
    if (!role.includes(needed)) {
      throw new StoreException(
          ErrorCode.TOKEN_TOO_WEAK,
          "this needs %s token, and the one given is a %s token"
              .formatted(needed == Role.ADMIN ? "an admin" : "a " + needed, role));
    }
  }

  @Override
  public String toString() {
    return "a bearer of the role " + role;
  }
}
