package io.torchstore.cli;

import io.torchstore.cli.options.Values;
import org.jspecify.annotations.Nullable;
import picocli.CommandLine.Option;

/** What a command that runs volumes takes. */
final class VolumeOptions {
  @Sets("torchstore.volume.memory")
  @Option(
      names = "--memory",
      paramLabel = "SIZE",
      description = "The most host memory that each volume takes. Default: 8Gi.")
  @Nullable String memory;

  @Sets("torchstore.volume.gpu-memory")
  @Option(
      names = "--gpu-memory",
      paramLabel = "SIZE",
      description =
          "The most that each volume takes on each GPU in CUDA_VISIBLE_DEVICES. Default: 0.")
  @Nullable String gpuMemory;

  @Sets("torchstore.volume.disk")
  @Option(
      names = "--disk",
      paramLabel = "SIZE",
      description =
          "The most that each volume keeps in --data-dir. Default: 80%% of the room there.")
  @Nullable String disk;

  @Sets("torchstore.volume.node")
  @Option(
      names = "--node",
      paramLabel = "NAME",
      description = "The name of this node. Default: the host's name.")
  @Nullable String node;

  @Sets("torchstore.service.advertise")
  @Option(
      names = "--advertise",
      paramLabel = "HOST",
      description = "Where clients and other volumes find this host, if not at --host.")
  @Nullable String advertise;

  @Sets("torchstore.volume.data-port")
  @Option(
      names = "--data-port",
      paramLabel = "PORT",
      converter = Values.Port.class,
      description = "For the tcp transport; 0 picks a free one. Default: 0.")
  @Nullable Integer dataPort;
}
