package io.torchstore.cli;

import io.torchstore.cli.options.Values;
import io.torchstore.controller.ControllerSettings;
import io.torchstore.controller.catalog.Settings;
import io.torchstore.controller.raft.LogSettings;
import java.nio.file.Path;
import java.time.Duration;
import java.util.List;
import java.util.Objects;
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
  private int keepVersions = 2;

  @Option(
      names = "--replication",
      paramLabel = "N",
      converter = Values.Replication.class,
      description = "How many volumes hold each piece, up to 8. Default: ${DEFAULT-VALUE}.")
  int replication = 1;

  @Option(
      names = "--repair-after",
      paramLabel = "TIME",
      converter = Values.Time.class,
      description = "How long a volume is away before its replicas are rebuilt. Default: 30s.")
  private Duration repairAfter = Duration.ofSeconds(30);

  @Option(
      names = "--lost-after",
      paramLabel = "TIME",
      converter = Values.Time.class,
      description =
          "How long a volume with no disk is away before it counts as lost. Default: 10m.")
  private Duration lostAfter = Duration.ofMinutes(10);

  @Option(
      names = "--open-timeout",
      paramLabel = "TIME",
      converter = Values.Time.class,
      description = "How long an unfinished version waits for its next writer. Default: 30m.")
  private Duration openTimeout = Duration.ofMinutes(30);

  /** {@code peers} is empty for a lone controller. */
  ControllerSettings settings(
      ServiceOptions options, Service service, List<String> peers, int member) {
    boolean kept = options.dataFolder != null;
    Path folder =
        Objects.requireNonNullElse(options.dataFolder, service.folder).resolve("controller");
    return new ControllerSettings(
        new LogSettings(folder, kept, peers, member),
        new Settings(
            keepVersions,
            openTimeout.toMillis(),
            replication,
            repairAfter.toMillis(),
            lostAfter.toMillis(),
            kept));
  }
}
