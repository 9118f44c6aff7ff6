package io.torchstore.protocol.access;

import static java.util.Objects.requireNonNull;

import io.grpc.CallOptions;
import io.grpc.Channel;
import io.grpc.ClientCall;
import io.grpc.ClientInterceptor;
import io.grpc.ForwardingClientCall.SimpleForwardingClientCall;
import io.grpc.ForwardingClientCallListener.SimpleForwardingClientCallListener;
import io.grpc.Grpc;
import io.grpc.InsecureChannelCredentials;
import io.grpc.ManagedChannelBuilder;
import io.grpc.Metadata;
import io.grpc.MethodDescriptor;
import io.grpc.Status;
import io.torchstore.protocol.Addresses;
import io.torchstore.protocol.Rpc;
import java.nio.file.Path;
import java.util.List;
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

  /** Whether it shows each service the token that this one made for itself, if any. */
  private final boolean findsTokens;

  /** Only in what {@link #at} returns. */
  private final @Nullable Bound bound;

  private record Bound(String address, LocalToken token) {}

  public Credentials(Supplier<String> token, Optional<Trust> trust) {
    this(token, trust, false, null);
  }

  private Credentials(
      Supplier<String> token, Optional<Trust> trust, boolean findsTokens, @Nullable Bound bound) {
    this.token = token;
    this.trust = trust;
    this.findsTokens = findsTokens;
    this.bound = bound;
  }

  /** Those of a service that made its own token, which it shows only to itself. */
  public static Credentials forService(OwnToken own, Optional<Trust> trust) {
    return new Credentials(() -> own.token, trust, true, null);
  }

  /** Plain text, and a token that may be empty. */
  public static Credentials of(String token) {
    return new Credentials(() -> token, Optional.empty());
  }

  /** A client's. What is not given comes from the environment, or else is a {@link LocalToken}. */
  public static Credentials forClient(String address, @Nullable String token, @Nullable Path ca) {
    String given = TokenFiles.checked(token == null ? variable("TOKEN") : token, "the token");
    String file = token == null && given.isEmpty() ? variable("TOKEN_FILE") : "";
    return new Credentials(
        file.isEmpty() ? () -> given : firstIn(Path.of(file)),
        trustIn(ca)
            .or(() ->
                Optional.of(address).filter(Addresses::asksForTls).map(_ -> Trust.ofSystem())),
        given.isEmpty() && file.isEmpty(),
        null);
  }

  /** While the file is being rewritten, its last token is shown. */
  private static Supplier<String> firstIn(Path file) {
    return TokenFiles.reloading(
        "",
        (last, faults) -> TokenFiles.atLeastOne(file, faults).stream().findFirst().orElse(last));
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

  /** For the service with that gRPC address, on any of its ports and its socket. */
  public Credentials at(String address) {
    return !findsTokens || (bound != null && bound.address.equals(address))
        ? this
        : new Credentials(token, trust, true, new Bound(address, new LocalToken(address)));
  }

  /** Empty for none. */
  public String token() {
    return bound == null ? token.get() : bound.token.token();
  }

  /** Whether a socket may be shown the token. A stranger's store could name any beside any port. */
  public boolean areFor(String socketPath) {
    return bound == null || new LocalToken(socketPath).token().equals(token());
  }

  /** Empty without TLS. */
  public Optional<Trust> trust() {
    return trust;
  }

  /** A channel to {@code host:port} that uses no proxy. */
  public ManagedChannelBuilder<?> channelTo(String address) {
    Credentials there = at(address);
    String reached = there.bound == null ? address : there.bound.token.address;
    // A URI has no brackets in its path.
    String target = "dns:///" + reached.replace("%", "%25").replace("[", "%5B").replace("]", "%5D");
    ManagedChannelBuilder<?> channel =
        Grpc.newChannelBuilder(
                target, trust.map(Trust::forGrpc).orElseGet(InsecureChannelCredentials::create))
            .proxyDetector(_ -> null)
            .maxInboundMessageSize(REPLY_BYTES)
            .intercept(there);
    return reached.equals(address) ? channel : channel.overrideAuthority(address);
  }

  @Override
  public <Q, R> ClientCall<Q, R> interceptCall(
      MethodDescriptor<Q, R> method, CallOptions options, Channel next) {
    String other = options.getOption(ON_BEHALF_OF);
    // Whoever has this service's own token is its user, for whom the next one has another.
    boolean asItself =
        other == null || (findsTokens && Tokens.isAmong(other, List.of(token.get())));
    String shown = asItself ? token() : requireNonNull(other);
    // gRPC would log a header that it cannot send.
    TokenFiles.checked(shown, "the token");
    return new SimpleForwardingClientCall<>(next.newCall(method, options)) {
      @Override
      public void start(Listener<R> listener, Metadata headers) {
        if (!shown.isEmpty()) {
          headers.put(Rpc.AUTHORIZATION, "Bearer " + shown);
        }
        super.start(
            asItself && bound != null ? renewing(bound.token, shown, listener) : listener, headers);
      }
    };
  }

  /** A refusal by a service that has restarted counts as no answer, so the call is made again. */
  private static <R> ClientCall.Listener<R> renewing(
      LocalToken local, String shown, ClientCall.Listener<R> listener) {
    return new SimpleForwardingClientCallListener<>(listener) {
      @Override
      public void onClose(Status status, Metadata trailers) {
        if (status.getCode() == Status.Code.UNAUTHENTICATED) {
          local.renew();
          if (!local.token().equals(shown)) {
            super.onClose(
                Status.UNAVAILABLE.withDescription(local.address + " has just started"),
                new Metadata());
            return;
          }
        }
        super.onClose(status, trailers);
      }
    };
  }
}
