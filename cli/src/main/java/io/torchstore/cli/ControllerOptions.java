package io.torchstore.cli;

import picocli.CommandLine.Option;

/** What a command that runs a controller takes. */
final class ControllerOptions {
  @Option(
      names = "--host",
      paramLabel = "HOST",
      converter = Values.HostName.class,
      description = "The address to listen on; 0.0.0.0 for all. Default: ${DEFAULT-VALUE}.")
  String host = "127.0.0.1";

  @Option(
      names = "--keep-versions",
      paramLabel = "N",
      converter = Values.Versions.class,
      description =
          "The most versions kept of a key, besides pinned ones. Default: ${DEFAULT-VALUE}.")
  int keepVersions = 2;
}
