package io.torchstore.cli;

import io.torchstore.cli.options.Values;
import io.torchstore.volume.VolumeApplication;
import org.jspecify.annotations.Nullable;
import picocli.CommandLine.Command;
import picocli.CommandLine.Mixin;
import picocli.CommandLine.Option;

/** {@code torchstore volume}. */
@Command(name = "volume", description = "Adds this host's memory to a store.")
final class VolumeCommand extends ServiceCommand {
  @Mixin VolumeOptions volume = new VolumeOptions();

  @Sets("torchstore.volume.controller")
  @Option(
      names = "--controller",
      paramLabel = "ADDRESSES",
      required = true,
      converter = Values.AddressList.class,
      description = "One or more host:port, comma-separated. The volume waits until one answers.")
  @Nullable String controller;

  @Sets("torchstore.volume.id")
  @Option(
      names = "--id",
      paramLabel = "ID",
      description =
          "Takes the place of an earlier volume of that id. Default: the one in --data-dir, or the"
              + " node and a random suffix.")
  @Nullable String id;

  @Sets("server.address")
  @Option(
      names = "--host",
      paramLabel = "HOST",
      converter = Values.HostName.class,
      description =
          "The address to listen on; 0.0.0.0 for all. Default: the one that leads to the controller.")
  @Nullable String host;

  @Sets("torchstore.volume.socket-dir")
  @Option(
      names = "--socket-dir",
      paramLabel = "DIR",
      description = "For the socket of local clients. Default: a private temporary folder.")
  @Nullable String socketDir;

  @Sets("torchstore.volume.drain-on-stop")
  @Option(
      names = "--drain-on-stop",
      paramLabel = "TIME",
      description = "On SIGTERM, spends up to that long on moving its pieces to the other volumes.")
  @Nullable String drainOnStop;

  VolumeCommand() {
    super(0, 0, VolumeApplication.class);
  }
}
