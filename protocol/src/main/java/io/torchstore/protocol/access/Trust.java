package io.torchstore.protocol.access;

import static java.nio.charset.StandardCharsets.UTF_8;

import io.grpc.ChannelCredentials;
import io.grpc.TlsChannelCredentials;
import io.torchstore.protocol.StoreException;
import java.io.ByteArrayInputStream;
import java.io.IOException;
import java.nio.file.Files;
import java.nio.file.Path;
import java.security.GeneralSecurityException;
import java.security.KeyStore;
import java.security.cert.Certificate;
import java.security.cert.CertificateException;
import java.security.cert.CertificateFactory;
import javax.net.ssl.SSLContext;
import javax.net.ssl.SSLEngine;
import javax.net.ssl.SSLParameters;
import javax.net.ssl.TrustManager;
import javax.net.ssl.TrustManagerFactory;
import org.jspecify.annotations.Nullable;

/** The certificates by which a TLS client knows its peers. */
public final class Trust {
  private final TrustManager[] managers;
  private final SSLContext context;
  private final boolean checksHost;

  private Trust(@Nullable KeyStore anchors, boolean checksHost) throws GeneralSecurityException {
    var factory = TrustManagerFactory.getInstance(TrustManagerFactory.getDefaultAlgorithm());
    factory.init(anchors);
    managers = factory.getTrustManagers();
    context = SSLContext.getInstance("TLS");
    context.init(null, managers, null);
    this.checksHost = checksHost;
  }

  public static Trust ofSystem() {
    try {
      return new Trust(null, true);
    } catch (GeneralSecurityException failure) {
      throw StoreException.invalid("cannot use this JVM's certificates: " + failure);
    }
  }

  public static Trust in(Path pemFile) {
    try {
      return new Trust(anchors(Files.readAllBytes(pemFile)), true);
    } catch (IOException | GeneralSecurityException failure) {
      throw StoreException.invalid(
          "cannot read PEM certificates from %s (%s)".formatted(pemFile, failure));
    }
  }

  static Trust ofEnvironment(String pem) {
    try {
      return new Trust(anchors(pem.getBytes(UTF_8)), true);
    } catch (IOException | GeneralSecurityException failure) {
      throw StoreException.invalid(
          "cannot read PEM certificates from TORCHSTORE_CA (%s)".formatted(failure));
    }
  }

  /** For a peer that made its own certificate, and handed it over by a way that is trusted. */
  public static Trust only(byte[] pem) {
    try {
      return new Trust(anchors(pem), false);
    } catch (IOException | GeneralSecurityException failure) {
      throw StoreException.invalid("the peer's certificate is malformed");
    }
  }

  private static KeyStore anchors(byte[] pem) throws GeneralSecurityException, IOException {
    KeyStore anchors = KeyStore.getInstance(KeyStore.getDefaultType());
    anchors.load(null, null);
    for (Certificate each :
        CertificateFactory.getInstance("X.509")
            .generateCertificates(new ByteArrayInputStream(pem))) {
      anchors.setCertificateEntry("anchor-" + anchors.size(), each);
    }
    if (anchors.size() == 0) {
      throw new CertificateException("there is none");
    }
    return anchors;
  }

  ChannelCredentials forGrpc() {
    return TlsChannelCredentials.newBuilder().trustManager(managers).build();
  }

  public SSLEngine engineFor(String host, int port) {
    SSLEngine engine = context.createSSLEngine(host, port);
    engine.setUseClientMode(true);
    if (checksHost) {
      SSLParameters parameters = engine.getSSLParameters();
      parameters.setEndpointIdentificationAlgorithm("HTTPS");
      engine.setSSLParameters(parameters);
    }
    return engine;
  }
}
