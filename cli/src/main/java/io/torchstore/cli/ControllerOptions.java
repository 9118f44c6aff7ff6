package io.torchstore.cli;

import io.torchstore.cli.options.Values;
import org.jspecify.annotations.Nullable;
import picocli.CommandLine.Option;

/** What a command that runs a controller takes. */
final class ControllerOptions {
  @Sets("server.address")
  @Option(
      names = "--host",
      paramLabel = "HOST",
      converter = Values.HostName.class,
      description = "The address to listen on; 0.0.0.0 for all. Default: ${DEFAULT-VALUE}.")
  String host = "127.0.0.1";

  @Sets("torchstore.controller.keep-versions")
  @Option(
      names = "--keep-versions",
      paramLabel = "N",
      description = "The most versions kept of a key, besides pinned ones. Default: 2.")
  @Nullable Integer keepVersions;

  @Sets("torchstore.controller.replication")
  @Option(
      names = "--replication",
      paramLabel = "N",
      description = "How many volumes hold each piece, up to 8. Default: 1.")
  @Nullable Integer replication;

  @Sets("torchstore.controller.repair-after")
  @Option(
      names = "--repair-after",
      paramLabel = "TIME",
      description = "How long a volume is away before its replicas are rebuilt. Default: 30s.")
  @Nullable String repairAfter;

  @Sets("torchstore.controller.lost-after")
  @Option(
      names = "--lost-after",
      paramLabel = "TIME",
      description =
          "How long a volume with no disk is away before it counts as lost. Default: 10m.")
  @Nullable String lostAfter;

  @Sets("torchstore.controller.open-timeout")
  @Option(
      names = "--open-timeout",
      paramLabel = "TIME",
      description = "How long an unfinished version waits for its next writer. Default: 30m.")
  @Nullable String openTimeout;
}
