package io.torchstore.protocol.access;

import io.grpc.CallOptions;
import io.grpc.Channel;
import io.grpc.ClientCall;
import io.grpc.ClientInterceptor;
import io.grpc.ForwardingClientCall.SimpleForwardingClientCall;
import io.grpc.Grpc;
import io.grpc.InsecureChannelCredentials;
import io.grpc.ManagedChannelBuilder;
import io.grpc.Metadata;
import io.grpc.MethodDescriptor;
import io.torchstore.protocol.Addresses;
import io.torchstore.protocol.Rpc;
import java.nio.file.Path;
import java.util.Objects;
import java.util.Optional;
import java.util.function.Supplier;
import org.jspecify.annotations.Nullable;

/** How a caller reaches a store's services: the token that it shows, and with TLS its trust. */
public final class Credentials implements ClientInterceptor {
  public static final Credentials NONE = new Credentials(() -> "", Optional.empty());

  /** For a call on another's behalf: that one's token, which takes the place of the caller's. */
  public static final CallOptions.Key<String> ON_BEHALF_OF = CallOptions.Key.create("token");

  private static final int REPLY_BYTES = 256 << 20;

  private final Supplier<String> token;
  private final Optional<Trust> trust;

  public Credentials(Supplier<String> token, Optional<Trust> trust) {
    this.token = token;
    this.trust = trust;
  }

  /** Plain text, and a token that may be empty. */
  public static Credentials of(String token) {
    return new Credentials(() -> token, Optional.empty());
  }

  /** A client's. What is not given comes from the environment. */
  public static Credentials forClient(String address, @Nullable String token, @Nullable Path ca) {
    String given = TokenFiles.checked(token == null ? variable("TOKEN") : token, "the token");
    String file = token == null && given.isEmpty() ? variable("TOKEN_FILE") : "";
    return new Credentials(
        file.isEmpty()
            ? () -> given
            : TokenFiles.following(() -> TokenFiles.atLeastOne(Path.of(file)).getFirst()),
        trustIn(ca)
            .or(() ->
                Optional.of(address).filter(Addresses::asksForTls).map(_ -> Trust.ofSystem())));
  }

  /** That file, or else the environment's, which may also hold the certificates themselves. */
  public static Optional<Trust> trustIn(@Nullable Path ca) {
    if (ca != null) {
      return Optional.of(Trust.in(ca));
    }
    return Optional.of(variable("CA"))
        .filter(given -> !given.isEmpty())
        .map(given ->
            given.contains("-----BEGIN") ? Trust.ofEnvironment(given) : Trust.in(Path.of(given)));
  }

  private static String variable(String name) {
    return System.getenv().getOrDefault("TORCHSTORE_" + name, "").strip();
  }

  /** Empty for none. */
  public String token() {
    return token.get();
  }

  /** Empty without TLS. */
  public Optional<Trust> trust() {
    return trust;
  }

  /** A channel to {@code host:port} that uses no proxy. */
  public ManagedChannelBuilder<?> channelTo(String address) {
    // A URI has no brackets in its path.
    String target = "dns:///" + address.replace("%", "%25").replace("[", "%5B").replace("]", "%5D");
    return Grpc.newChannelBuilder(
            target, trust.map(Trust::forGrpc).orElseGet(InsecureChannelCredentials::create))
        .proxyDetector(_ -> null)
        .maxInboundMessageSize(REPLY_BYTES)
        .intercept(this);
  }

  @Override
  public <Q, R> ClientCall<Q, R> interceptCall(
      MethodDescriptor<Q, R> method, CallOptions options, Channel next) {
    String shown = Objects.requireNonNullElseGet(options.getOption(ON_BEHALF_OF), token);
    // gRPC would log a header that it cannot send.
    TokenFiles.checked(shown, "the token");
    return new SimpleForwardingClientCall<>(next.newCall(method, options)) {
      @Override
      public void start(Listener<R> listener, Metadata headers) {
        if (!shown.isEmpty()) {
          headers.put(Rpc.AUTHORIZATION, "Bearer " + shown);
        }
        super.start(listener, headers);
      }
    };
  }
}
