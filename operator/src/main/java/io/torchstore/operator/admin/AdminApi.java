package io.torchstore.operator.admin;

import java.net.URI;
import java.net.http.HttpClient;
import java.time.Duration;
import java.util.List;
import java.util.Optional;
import org.springframework.boot.ssl.SslBundle;
import org.springframework.boot.ssl.pem.PemContent;
import org.springframework.boot.ssl.pem.PemSslStore;
import org.springframework.boot.ssl.pem.PemSslStoreBundle;
import org.springframework.http.HttpMethod;
import org.springframework.http.client.JdkClientHttpRequestFactory;
import org.springframework.util.ConcurrentLruCache;
import org.springframework.web.client.RestClient;
import org.springframework.web.client.RestClientException;

/** Calls one store's REST API. A failure is a {@link RestClientException}. */
public final class AdminApi {
  private static final Duration CONNECT = Duration.ofSeconds(3);

  /** A controller that has no leader says so after 8 s. */
  private static final Duration ANSWER = Duration.ofSeconds(10);

  private static final int AUTHORITIES = 256;

  /** By the certificates that they trust, which are none without TLS. */
  private static final ConcurrentLruCache<String, RestClient> CLIENTS =
      new ConcurrentLruCache<>(AUTHORITIES, AdminApi::trusting);

  private record Volumes(List<Report.Volume> volumes) {}

  private final RestClient client;
  private final URI base;
  private final String token;

  /** Throws {@link IllegalStateException} if {@code ca} is not PEM. */
  public AdminApi(URI base, String token, Optional<String> ca) {
    this.client = CLIENTS.get(ca.orElse(""));
    this.base = base;
    this.token = token;
  }

  private static RestClient trusting(String ca) {
    var http = HttpClient.newBuilder().version(HttpClient.Version.HTTP_1_1).connectTimeout(CONNECT);
    if (!ca.isEmpty()) {
      PemSslStore anchors = PemSslStore.of(PemContent.of(ca).getCertificates(), null);
      http.sslContext(SslBundle.of(new PemSslStoreBundle(null, anchors)).createSslContext());
    }
    var requests = new JdkClientHttpRequestFactory(http.build());
    requests.setReadTimeout(ANSWER);
    return RestClient.builder().requestFactory(requests).build();
  }

  public Report report() {
    return new Report(
        call(HttpMethod.GET, "/v1/store").requiredBody(Report.Store.class),
        call(HttpMethod.GET, "/v1/volumes").requiredBody(Volumes.class).volumes());
  }

  public void drain(String volume, boolean draining) {
    call(draining ? HttpMethod.PUT : HttpMethod.DELETE, "/v1/drains?volume={id}", volume)
        .toBodilessEntity();
  }

  public void resize(int controllers) {
    call(HttpMethod.PUT, "/v1/controllers?count={count}", controllers).toBodilessEntity();
  }

  private RestClient.ResponseSpec call(HttpMethod method, String path, Object... values) {
    // The HTTP client would quote a token that it cannot send.
    if (!token.matches("\\p{Print}+")) {
      throw new RestClientException("the admin token must be printable ASCII");
    }
    return client
        .method(method)
        .uri(base + path, values)
        .headers(headers -> headers.setBearerAuth(token))
        .retrieve();
  }
}
