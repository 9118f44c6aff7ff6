package io.torchstore.operator.children;

import static java.nio.charset.StandardCharsets.UTF_8;

import io.fabric8.kubernetes.api.model.Secret;
import io.fabric8.kubernetes.api.model.SecretBuilder;
import java.util.Base64;
import java.util.List;
import java.util.Map;
import java.util.Optional;
import java.util.TreeMap;
import java.util.function.Function;

/** The tokens that a store's services check, and what its clients take as their environment. */
public final class Secrets {
  private Secrets() {}

  public static Secret tokens(Names names, Tokens tokens) {
    return secret(names, names.tokens(), tokens.files());
  }

  public static List<Secret> forClients(Names names, Tokens tokens, Optional<String> ca) {
    return List.of(
        environment(names, names.clientSecret(), tokens.of("write"), ca),
        environment(names, readerSecret(names), tokens.of("read"), ca));
  }

  private static String readerSecret(Names names) {
    return names.name() + "-reader";
  }

  /**
   * The tokens' own Secret decides, so a token that is taken out of it stays revoked. If that has
   * gone, they are those that were last seen in it, or else those that the clients have.
   */
  public static Tokens inForce(
      Names names, Function<String, Optional<Secret>> find, Optional<Secret> lastSeen) {
    Optional<Secret> own = find.apply(names.tokens()).or(() -> lastSeen);
    var ofClients = Map.of("write", names.clientSecret(), "read", readerSecret(names));
    return new Tokens(role ->
        own.isPresent()
            ? text(own.get(), role)
            : Optional.ofNullable(ofClients.get(role))
                .flatMap(find)
                .flatMap(secret -> text(secret, "TORCHSTORE_TOKEN")));
  }

  private static Secret environment(Names names, String name, String token, Optional<String> ca) {
    var values =
        new TreeMap<>(Map.of("TORCHSTORE_ADDRESS", names.address(), "TORCHSTORE_TOKEN", token));
    ca.ifPresent(pem -> values.put("TORCHSTORE_CA", pem));
    return secret(names, name, values);
  }

  private static Secret secret(Names names, String name, Map<String, String> values) {
    var secret = new SecretBuilder().withMetadata(names.metadata(name).build()).withType("Opaque");
    values.forEach((key, text) ->
        secret.addToData(key, Base64.getEncoder().encodeToString(text.getBytes(UTF_8))));
    return secret.build();
  }

  /** Empty if the key is missing or blank. */
  public static Optional<String> text(Secret secret, String key) {
    return Optional.ofNullable(secret.getData().get(key))
        .map(data -> new String(Base64.getDecoder().decode(data), UTF_8))
        .filter(text -> !text.isBlank());
  }
}
