package io.torchstore.operator.cluster;

import io.fabric8.kubernetes.api.model.Secret;
import io.torchstore.operator.admin.AdminApi;
import io.torchstore.operator.children.Names;
import io.torchstore.operator.children.Secrets;
import io.torchstore.operator.children.Tokens;
import java.util.List;
import java.util.Map;
import java.util.Optional;
import java.util.Set;
import java.util.concurrent.ConcurrentHashMap;

/**
 * Keeps each store's Secrets. Owns the tokens that it last saw, so that a deleted Secret comes back
 * with those that the store and its clients are using.
 */
final class Access {
  private final Map<String, Secret> lastByUid = new ConcurrentHashMap<>();

  /** Returns the operator's own way in. */
  AdminApi grant(Children children) {
    Names names = children.names();
    String uid = names.store().getMetadata().getUid();
    Tokens tokens =
        Secrets.inForce(
            names,
            name -> children.find(Secret.class, name),
            Optional.ofNullable(lastByUid.get(uid)));
    Secret secret = Secrets.tokens(names, tokens);
    lastByUid.put(uid, secret);
    children.apply(Secret.class, secret);
    Optional<String> ca =
        Optional.ofNullable(names.store().getSpec().tls())
            .map(tls -> authority(children, tls.secretName()));
    try {
      var admin = new AdminApi(names.rest(), tokens.of("admin"), ca);
      Secrets.forClients(names, tokens, ca).forEach(each -> children.apply(Secret.class, each));
      return admin;
    } catch (IllegalStateException malformed) {
      throw new Fault(
          "BadTlsSecret", "The ca.crt of spec.tls.secretName is not a certificate in PEM.");
    }
  }

  private static String authority(Children children, String name) {
    Secret secret =
        children.client().secrets().inNamespace(children.names().namespace()).withName(name).get();
    if (secret == null) {
      throw new Fault(
          "BadTlsSecret",
          "There is no Secret %s, which spec.tls.secretName names.".formatted(name));
    }
    for (String key : List.of("tls.crt", "tls.key", "ca.crt")) {
      if (Secrets.text(secret, key).isEmpty()) {
        throw new Fault("BadTlsSecret", "The Secret %s has no %s.".formatted(name, key));
      }
    }
    return Secrets.text(secret, "ca.crt").orElseThrow();
  }

  void keepOnly(Set<String> uids) {
    lastByUid.keySet().retainAll(uids);
  }
}
