package io.torchstore.service.access;

import com.google.common.net.InetAddresses;
import io.torchstore.protocol.Addresses;
import io.torchstore.protocol.OptionChecks;
import io.torchstore.protocol.StoreException;
import io.torchstore.protocol.access.Credentials;
import io.torchstore.protocol.access.OwnToken;
import io.torchstore.protocol.access.Tokens;
import io.torchstore.protocol.access.Trust;
import io.torchstore.transport.linux.ThisProcess;
import java.net.InetAddress;
import java.net.UnknownHostException;
import java.nio.file.Path;
import java.util.Arrays;
import java.util.HashSet;
import java.util.List;
import java.util.Optional;
import java.util.Set;
import java.util.stream.Stream;
import org.jspecify.annotations.Nullable;
import org.springframework.boot.context.properties.ConfigurationProperties;
import org.springframework.boot.context.properties.bind.Binder;
import org.springframework.boot.context.properties.bind.DefaultValue;
import org.springframework.core.env.Environment;

/** Who may use a service. docs/security.md explains each. */
@ConfigurationProperties(prefix = AccessProperties.PREFIX, ignoreUnknownFields = false)
public record AccessProperties(
    @Nullable String tokens,
    boolean allowAnonymous,
    @DefaultValue List<String> allowHost,
    boolean trustReaders,
    boolean openMetrics,
    @Nullable String tlsCert,
    @Nullable String tlsKey,
    @Nullable String tlsCa) {
  static final String PREFIX = "torchstore.access";

  public AccessProperties {
    allowHost =
        allowHost.stream()
            .map(name -> OptionChecks.parsed("allow-host", name, Addresses::host))
            .toList();
  }

  /** For what runs before there are beans. */
  public static AccessProperties of(Environment environment) {
    return Binder.get(environment).bindOrCreate(PREFIX, AccessProperties.class);
  }

  /** {@code names} are what the service is called. The first is that of the address. */
  public Access access(InetAddress address, List<String> names, Optional<Tls> tls) {
    Tokens given = givenTokens();
    boolean makesToken = !given.areNeeded() && !allowAnonymous;
    if (makesToken && !address.isLoopbackAddress()) {
      throw StoreException.invalid(
          ("to listen on %s, which other hosts can reach, set TORCHSTORE_TOKEN to a secret, here and"
                  + " for its clients, or pass --tokens. With --allow-anonymous, whoever can"
                  + " connect can read and change the store.")
              .formatted(names.getFirst()));
    }
    Optional<Trust> trust =
        Optional.ofNullable(tlsCert)
            .map(own ->
                Credentials.trustIn(tlsCa == null ? null : Path.of(tlsCa))
                    .orElseGet(() -> Trust.in(Path.of(own))));
    Optional<OwnToken> own =
        makesToken ? Optional.of(new OwnToken(namesOf(address, names))) : Optional.empty();
    var hostNames = new HashSet<String>();
    if (!given.areNeeded()) {
      Stream.of(names, allowHost, List.of("localhost", ThisProcess.host()))
          .forEach(hostNames::addAll);
    }
    return new Access(
        own.map(Tokens::only).orElse(given),
        own,
        tls,
        own.map(made -> Credentials.forService(made, trust))
            .orElseGet(() -> new Credentials(given::own, trust)),
        openMetrics,
        hostNames);
  }

  private Tokens givenTokens() {
    if (tokens != null) {
      return Tokens.in(Path.of(tokens), trustReaders);
    }
    String token = System.getenv().getOrDefault("TORCHSTORE_TOKEN", "").strip();
    return token.isEmpty() ? Tokens.NONE : Tokens.only(token);
  }

  public Optional<Tls> tls() {
    if (tlsCert != null && tlsKey != null) {
      return Optional.of(new Tls(Path.of(tlsCert), Path.of(tlsKey)));
    }
    if (tlsCert != null || tlsKey != null || tlsCa != null) {
      throw StoreException.invalid("TLS needs both --tls-cert and --tls-key");
    }
    return Optional.empty();
  }

  /** The address as text, and those of the names that lead nowhere else. */
  private static Set<String> namesOf(InetAddress address, List<String> names) {
    var own = new HashSet<>(Set.of(InetAddresses.toAddrString(address)));
    for (String name : names) {
      try {
        if (Arrays.stream(InetAddress.getAllByName(name)).allMatch(address::equals)) {
          own.add(name);
        }
      } catch (UnknownHostException _) {
        // It may be known only elsewhere.
      }
    }
    return own;
  }
}
