package io.torchstore.cli;

import io.torchstore.cli.access.Access;
import io.torchstore.cli.access.Tls;
import io.torchstore.cli.options.Values;
import io.torchstore.protocol.StoreException;
import io.torchstore.protocol.access.Credentials;
import io.torchstore.protocol.access.OwnToken;
import io.torchstore.protocol.access.Tokens;
import io.torchstore.protocol.access.Trust;
import java.net.InetAddress;
import java.nio.file.Path;
import java.util.ArrayList;
import java.util.HashSet;
import java.util.List;
import java.util.Optional;
import java.util.stream.Stream;
import org.jspecify.annotations.Nullable;
import picocli.CommandLine.Option;

/** What a service takes on who may use it. */
final class AccessOptions {
  @Option(
      names = "--tokens",
      paramLabel = "DIR",
      description =
          "Has the files read, write and admin, with a token on each line. They may change at any"
              + " time. Default: TORCHSTORE_TOKEN is the one admin token. Without that, the"
              + " service makes one that only this user's clients find.")
  private @Nullable Path tokenFolder;

  @Option(
      names = "--allow-anonymous",
      description = "With no token given, makes none, and is open to whoever can connect.")
  private boolean allowAnonymous;

  @Option(
      names = "--allow-host",
      paramLabel = "NAME",
      split = ",",
      converter = Values.HostName.class,
      description = "With no token given, a further name to which its HTTP port answers.")
  private List<String> allowedHosts = new ArrayList<>();

  @Option(
      names = "--trust-readers",
      description = "Gives read tokens cuda-ipc and ucx handles, by which they could also write.")
  private boolean trustReaders;

  @Option(names = "--open-metrics", description = "Serves metrics to those who have no token.")
  private boolean openMetrics;

  @Option(
      names = "--tls-cert",
      paramLabel = "FILE",
      description = "Turns TLS on for every TCP port. A PEM chain, which may be renewed in place.")
  private @Nullable Path certificate;

  @Option(names = "--tls-key", paramLabel = "FILE", description = "Its private key, in PEM.")
  private @Nullable Path key;

  @Option(
      names = "--tls-ca",
      paramLabel = "FILE",
      description =
          "What the store's other services are checked against. Default: TORCHSTORE_CA, or else"
              + " the --tls-cert.")
  private @Nullable Path ca;

  boolean usesTls() {
    return certificate != null;
  }

  /** {@code names} are what the service is called. The first is that of the address. */
  Access access(InetAddress address, List<String> names) {
    Tokens given = givenTokens();
    boolean makesToken = !given.areNeeded() && !allowAnonymous;
    if (makesToken && !address.isLoopbackAddress()) {
      throw StoreException.invalid(
          ("to listen on %s, which other hosts can reach, set TORCHSTORE_TOKEN to a secret, here and"
                  + " for its clients, or pass --tokens. With --allow-anonymous, whoever can"
                  + " connect can read and change the store.")
              .formatted(names.getFirst()));
    }
    Optional<Tls> tls = tls();
    Optional<Trust> trust =
        Optional.ofNullable(certificate)
            .map(own -> Credentials.trustIn(ca).orElseGet(() -> Trust.in(own)));
    Optional<OwnToken> own =
        makesToken ? Optional.of(new OwnToken(Host.namesOf(address, names))) : Optional.empty();
    var hostNames = new HashSet<String>();
    if (!given.areNeeded()) {
      Stream.of(names, allowedHosts, List.of("localhost", Host.name())).forEach(hostNames::addAll);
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
    if (tokenFolder != null) {
      return Tokens.in(tokenFolder, trustReaders);
    }
    String token = System.getenv().getOrDefault("TORCHSTORE_TOKEN", "").strip();
    return token.isEmpty() ? Tokens.NONE : Tokens.only(token);
  }

  private Optional<Tls> tls() {
    if (certificate != null && key != null) {
      return Optional.of(new Tls(certificate, key));
    }
    if (certificate != null || key != null || ca != null) {
      throw StoreException.invalid("TLS needs both --tls-cert and --tls-key");
    }
    return Optional.empty();
  }
}
