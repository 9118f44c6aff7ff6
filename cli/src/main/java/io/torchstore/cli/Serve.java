package io.torchstore.cli;

import com.sun.management.OperatingSystemMXBean;
import io.torchstore.protocol.Sizes;
import io.torchstore.protocol.StoreException;
import java.io.IOException;
import java.io.OutputStream;
import java.lang.management.ManagementFactory;
import java.util.concurrent.Callable;
import org.jspecify.annotations.Nullable;
import picocli.CommandLine;
import picocli.CommandLine.Command;
import picocli.CommandLine.Model.CommandSpec;
import picocli.CommandLine.Option;
import picocli.CommandLine.ParameterException;
import picocli.CommandLine.Spec;

/** {@code torchstore serve}. */
@Command(
    name = "serve",
    description = "Runs a whole store in one process, on loopback. It keeps nothing when it stops.",
    sortOptions = false)
final class Serve implements Callable<Integer> {
  private static final long DEFAULT_MEMORY_BYTES = 8L << 30;
  private static final int MAX_PORT = 65_535;
  private static final int MAX_VOLUMES = 256;

  static final class Size implements CommandLine.ITypeConverter<Long> {
    @Override
    public Long convert(String text) {
      try {
        return Sizes.parse(text);
      } catch (StoreException refusal) {
        throw new CommandLine.TypeConversionException(refusal.getMessage());
      }
    }
  }

  @Spec private CommandSpec spec;

  @Option(
      names = "--port",
      paramLabel = "PORT",
      description = "For gRPC; 0 picks a free one. Default: ${DEFAULT-VALUE}.")
  private int port = 7700;

  @Option(
      names = "--http-port",
      paramLabel = "PORT",
      description = "For health and metrics; 0 picks a free one. Default: ${DEFAULT-VALUE}.")
  private int httpPort = 7701;

  @Option(
      names = "--memory",
      paramLabel = "SIZE",
      converter = Size.class,
      description = "The most host memory that each volume takes. Default: 8Gi.")
  private @Nullable Long memoryBytes;

  @Option(
      names = "--gpu-memory",
      paramLabel = "SIZE",
      converter = Size.class,
      description =
          "The most that each volume takes on each GPU in CUDA_VISIBLE_DEVICES. Default: 0.")
  private long gpuMemoryBytes;

  @Option(names = "--volumes", paramLabel = "N", description = "Default: ${DEFAULT-VALUE}.")
  private int volumes = 1;

  @Option(
      names = "--keep-versions",
      paramLabel = "N",
      description =
          "The most versions kept of a key, besides pinned ones. Default: ${DEFAULT-VALUE}.")
  private int keepVersions = 2;

  @Option(
      names = "--replication",
      paramLabel = "N",
      description = "Copies of each piece. Only 1 is supported.")
  private int replication = 1;

  /**
   * For a store that a program starts for itself: it stops when its standard input closes, and its
   * volumes share half of the host's memory unless told otherwise.
   */
  @Option(names = "--owned", hidden = true)
  private boolean owned;

  @Override
  public Integer call() throws IOException, InterruptedException {
    checkRange("--port", port, 0, MAX_PORT);
    checkRange("--http-port", httpPort, 0, MAX_PORT);
    checkRange("--volumes", volumes, 1, MAX_VOLUMES);
    checkRange("--keep-versions", keepVersions, 1, Integer.MAX_VALUE);
    checkRange("--replication", replication, 1, 1);
    var options =
        new LocalStore.Options(
            port, httpPort, volumes, memoryBytes(), gpuMemoryBytes, keepVersions);
    LocalStore store = LocalStore.start(options);
    Runtime.getRuntime().addShutdownHook(new Thread(store::close));
    System.out.printf("ready grpc=%s http=%s%n", store.grpcAddress(), store.httpAddress());
    System.out.flush();
    if (owned) {
      System.in.transferTo(OutputStream.nullOutputStream());
    } else {
      Thread.currentThread().join();
    }
    return CommandLine.ExitCode.OK;
  }

  private long memoryBytes() {
    if (memoryBytes != null) {
      return memoryBytes;
    }
    return owned
        ? ManagementFactory.getPlatformMXBean(OperatingSystemMXBean.class).getTotalMemorySize()
            / 2
            / volumes
        : DEFAULT_MEMORY_BYTES;
  }

  private void checkRange(String option, int value, int least, int most) {
    if (value < least || value > most) {
      String range =
          least == most ? Integer.toString(least) : "from %d to %d".formatted(least, most);
      throw new ParameterException(
          spec.commandLine(), "%s must be %s, not %d".formatted(option, range, value));
    }
  }
}
