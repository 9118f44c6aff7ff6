package io.torchstore.cli;

import com.sun.management.OperatingSystemMXBean;
import io.torchstore.cli.access.Tls;
import io.torchstore.cli.options.Values;
import io.torchstore.protocol.StoreException;
import io.torchstore.transport.choice.Carriers;
import io.torchstore.transport.choice.ForcedTransport;
import io.torchstore.transport.tcp.TcpTransport;
import io.torchstore.volume.VolumeSettings;
import io.torchstore.volume.fanout.Peers;
import java.lang.management.ManagementFactory;
import java.util.List;
import java.util.Optional;
import org.jspecify.annotations.Nullable;
import picocli.CommandLine.Option;

/** What a command that runs volumes takes. */
final class VolumeOptions {
  private static final long DEFAULT_MEMORY_BYTES = 8L << 30;

  @Option(
      names = "--memory",
      paramLabel = "SIZE",
      converter = Values.Size.class,
      description = "The most host memory that each volume takes. Default: 8Gi.")
  private @Nullable Long memoryBytes;

  @Option(
      names = "--gpu-memory",
      paramLabel = "SIZE",
      converter = Values.Size.class,
      description =
          "The most that each volume takes on each GPU in CUDA_VISIBLE_DEVICES. Default: 0.")
  private long gpuMemoryBytes;

  @Option(
      names = "--disk",
      paramLabel = "SIZE",
      converter = Values.Size.class,
      description =
          "The most that each volume keeps in --data-dir. Default: 80%% of the room there.")
  private @Nullable Long diskBytes;

  @Option(
      names = "--node",
      paramLabel = "NAME",
      converter = Values.Name.class,
      description = "The name of this node. Default: the host's name.")
  String node = Host.name();

  @Option(
      names = "--advertise",
      paramLabel = "HOST",
      converter = Values.HostName.class,
      description = "Where clients and other volumes find this host, if not at --host.")
  @Nullable String advertise;

  @Option(
      names = "--data-port",
      paramLabel = "PORT",
      converter = Values.Port.class,
      description = "For the tcp transport; 0 picks a free one. Default: 0.")
  private int dataPort;

  VolumeSettings settings(
      List<VolumeSettings.Identity> volumes, Service.Listening listening, ServiceOptions options) {
    return new VolumeSettings(
        volumes,
        memoryBytes != null
            ? memoryBytes
            : options.owned ? hostBytes() / 2 / volumes.size() : DEFAULT_MEMORY_BYTES,
        gpuMemoryBytes,
        disk(options),
        node,
        new VolumeSettings.Network(listening.host(), listening.advertisedHost(), dataPort),
        new TcpTransport.Guard(
            listening.access().tokens(), listening.access().tls().map(Tls::context)),
        new VolumeSettings.Pulls(listening.access().credentials(), forced(), Peers.SILENCE));
  }

  Optional<VolumeSettings.Disk> disk(ServiceOptions options) {
    if (options.dataFolder == null && diskBytes != null) {
      throw StoreException.invalid("--disk needs --data-dir");
    }
    return Optional.ofNullable(options.dataFolder)
        .map(folder -> new VolumeSettings.Disk(folder, Optional.ofNullable(diskBytes)));
  }

  private static Optional<String> forced() {
    // A program that forces shm or cuda-ipc passes that on to the store that it starts.
    return ForcedTransport.ofEnvironment().filter(Carriers.NAMES::contains);
  }

  private static long hostBytes() {
    return ManagementFactory.getPlatformMXBean(OperatingSystemMXBean.class).getTotalMemorySize();
  }
}
