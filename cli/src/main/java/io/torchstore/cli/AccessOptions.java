package io.torchstore.cli;

import java.util.List;
import org.jspecify.annotations.Nullable;
import picocli.CommandLine.Option;

/** What a service takes on who may use it. */
final class AccessOptions {
  @Sets("torchstore.access.tokens")
  @Option(
      names = "--tokens",
      paramLabel = "DIR",
      description =
          "Has the files read, write and admin, with a token on each line. They may change at any"
              + " time. Default: TORCHSTORE_TOKEN is the one admin token. Without that, the"
              + " service makes one that only this user's clients find.")
  @Nullable String tokens;

  @Sets("torchstore.access.allow-anonymous")
  @Option(
      names = "--allow-anonymous",
      description = "With no token given, makes none, and is open to whoever can connect.")
  @Nullable Boolean allowAnonymous;

  @Sets("torchstore.access.allow-host")
  @Option(
      names = "--allow-host",
      paramLabel = "NAME",
      split = ",",
      description = "With no token given, a further name to which its HTTP port answers.")
  @Nullable List<String> allowHost;

  @Sets("torchstore.access.trust-readers")
  @Option(
      names = "--trust-readers",
      description = "Gives read tokens cuda-ipc and ucx handles, by which they could also write.")
  @Nullable Boolean trustReaders;

  @Sets("torchstore.access.open-metrics")
  @Option(names = "--open-metrics", description = "Serves metrics to those who have no token.")
  @Nullable Boolean openMetrics;

  @Sets("torchstore.access.tls-cert")
  @Option(
      names = "--tls-cert",
      paramLabel = "FILE",
      description = "Turns TLS on for every TCP port. A PEM chain, which may be renewed in place.")
  @Nullable String tlsCert;

  @Sets("torchstore.access.tls-key")
  @Option(names = "--tls-key", paramLabel = "FILE", description = "Its private key, in PEM.")
  @Nullable String tlsKey;

  @Sets("torchstore.access.tls-ca")
  @Option(
      names = "--tls-ca",
      paramLabel = "FILE",
      description =
          "What the store's other services are checked against. Default: TORCHSTORE_CA, or else"
              + " the --tls-cert.")
  @Nullable String tlsCa;
}
