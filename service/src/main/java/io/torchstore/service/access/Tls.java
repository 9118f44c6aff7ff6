package io.torchstore.service.access;

import static java.util.Objects.requireNonNull;

import io.grpc.util.AdvancedTlsX509KeyManager;
import io.netty.handler.ssl.util.KeyManagerFactoryWrapper;
import io.torchstore.protocol.StoreException;
import java.io.IOException;
import java.nio.file.Path;
import java.security.GeneralSecurityException;
import java.security.KeyStore;
import java.security.PrivateKey;
import java.security.cert.X509Certificate;
import java.util.Arrays;
import java.util.Map;
import javax.net.ssl.SSLContext;
import org.springframework.beans.factory.config.BeanPostProcessor;
import org.springframework.boot.autoconfigure.ssl.SslBundleRegistrar;
import org.springframework.boot.ssl.SslBundle;
import org.springframework.boot.ssl.SslBundleRegistry;
import org.springframework.boot.ssl.SslBundles;
import org.springframework.boot.ssl.SslManagerBundle;
import org.springframework.boot.ssl.pem.PemContent;

/**
 * One certificate for all of a service's TCP ports. Spring watches its files, as an SSL bundle, and
 * renews only the HTTP port's. The others use a second bundle, whose keys follow the first.
 */
public final class Tls implements SslBundleRegistrar, BeanPostProcessor {
  private static final String FILES = "files";
  private static final String RELOADING = "reloading";

  private final Path certificate;
  private final Path key;
  private final AdvancedTlsX509KeyManager keys = new AdvancedTlsX509KeyManager();
  private final SslBundle reloading =
      SslBundle.of(
          null,
          null,
          null,
          null,
          SslManagerBundle.of(
              new KeyManagerFactoryWrapper(keys),
              SslManagerBundle.from(null, null).getTrustManagerFactory()));

  Tls(Path certificate, Path key) {
    this.certificate = certificate;
    this.key = key;
    try {
      PemContent.load(certificate).getCertificates();
      requireNonNull(PemContent.load(key).getPrivateKey(), "there is no private key");
    } catch (IOException | RuntimeException unusable) {
      throw StoreException.invalid(
          "cannot use %s and %s as a certificate and its unencrypted key, in PEM (%s)"
              .formatted(certificate, key, unusable));
    }
  }

  /** Spring's. */
  public Map<String, Object> properties() {
    String bundle = "spring.ssl.bundle.pem." + FILES;
    return Map.ofEntries(
        Map.entry(bundle + ".keystore.certificate", certificate.toUri().toString()),
        Map.entry(bundle + ".keystore.private-key", key.toUri().toString()),
        Map.entry(bundle + ".keystore.verify-keys", true),
        Map.entry(bundle + ".key.alias", FILES),
        Map.entry(bundle + ".reload-on-update", true),
        Map.entry("spring.ssl.bundle.watch.file.quiet-period", "2s"),
        Map.entry("server.ssl.bundle", FILES),
        Map.entry("spring.grpc.server.ssl.bundle", RELOADING));
  }

  public SSLContext context() {
    return reloading.createSslContext();
  }

  @Override
  public void registerBundles(SslBundleRegistry registry) {
    registry.registerBundle(RELOADING, reloading);
  }

  @Override
  public Object postProcessAfterInitialization(Object bean, String name) {
    if (bean instanceof SslBundles bundles) {
      follow(bundles.getBundle(FILES));
      bundles.addBundleUpdateHandler(FILES, this::follow);
    }
    return bean;
  }

  private void follow(SslBundle bundle) {
    try {
      KeyStore store = requireNonNull(bundle.getStores().getKeyStore());
      var chain = store.getCertificateChain(FILES);
      keys.updateIdentityCredentials(
          Arrays.copyOf(chain, chain.length, X509Certificate[].class),
          (PrivateKey) store.getKey(FILES, null));
    } catch (GeneralSecurityException | IllegalStateException unusable) {
      throw StoreException.invalid(
          "cannot use the key in %s: %s".formatted(key, unusable.getMessage()));
    }
  }
}
