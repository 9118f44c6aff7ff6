package io.torchstore.service.access;

import static java.nio.charset.StandardCharsets.UTF_8;
import static java.util.Objects.requireNonNull;

import io.torchstore.protocol.StoreException;
import io.torchstore.protocol.access.Bearer;
import io.torchstore.protocol.access.Role;
import io.torchstore.protocol.access.Tokens;
import java.util.Base64;
import java.util.List;
import org.jspecify.annotations.Nullable;
import org.springframework.security.access.AccessDeniedException;
import org.springframework.security.authentication.AuthenticationManager;
import org.springframework.security.authentication.BadCredentialsException;
import org.springframework.security.authentication.UsernamePasswordAuthenticationToken;
import org.springframework.security.authorization.AuthorizationDecision;
import org.springframework.security.core.Authentication;

/** Tells Spring Security who has shown a token. Its exceptions have a refusal as their cause. */
record TokenAuthentication(Tokens tokens) implements AuthenticationManager {
  /** A browser can give a token only as a password, with any name. */
  static Authentication shownIn(@Nullable String authorization) {
    String[] words = (authorization == null ? "" : authorization).split(" ", 2);
    String token = words.length < 2 ? "" : words[1].strip();
    if (words[0].equalsIgnoreCase("Basic")) {
      token = password(token);
    } else if (!words[0].equalsIgnoreCase("Bearer")) {
      token = "";
    }
    return UsernamePasswordAuthenticationToken.unauthenticated("", token);
  }

  private static String password(String encoded) {
    try {
      String pair = new String(Base64.getDecoder().decode(encoded), UTF_8);
      return pair.substring(pair.indexOf(':') + 1);
    } catch (IllegalArgumentException malformed) {
      return "";
    }
  }

  @Override
  public Authentication authenticate(Authentication shown) {
    try {
      Bearer bearer = tokens.bearerOf((String) requireNonNull(shown.getCredentials()));
      return UsernamePasswordAuthenticationToken.authenticated(bearer, null, List.of());
    } catch (StoreException refusal) {
      throw new BadCredentialsException(refusal.getMessage(), refusal);
    }
  }

  static Bearer bearerOf(@Nullable Authentication known) {
    return (Bearer) requireNonNull(requireNonNull(known).getPrincipal());
  }

  static AuthorizationDecision require(Role needed, @Nullable Authentication known) {
    try {
      bearerOf(known).require(needed);
      return new AuthorizationDecision(true);
    } catch (StoreException refusal) {
      throw new AccessDeniedException(refusal.getMessage(), refusal);
    }
  }

  static StoreException refusalIn(RuntimeException denial) {
    return (StoreException) requireNonNull(denial.getCause());
  }
}
