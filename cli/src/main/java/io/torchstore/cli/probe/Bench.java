package io.torchstore.cli.probe;

import com.sun.management.OperatingSystemMXBean;
import io.torchstore.cli.client.ClientCommand;
import io.torchstore.cli.client.Exit;
import io.torchstore.cli.client.Failure;
import io.torchstore.cli.client.Progress;
import io.torchstore.cli.client.Table;
import io.torchstore.cli.options.Values;
import io.torchstore.cli.probe.RoundTrips.Timing;
import io.torchstore.client.TorchStore;
import io.torchstore.client.TorchStoreException;
import io.torchstore.client.Transport;
import io.torchstore.protocol.Sizes;
import java.lang.management.ManagementFactory;
import java.util.ArrayList;
import java.util.List;
import java.util.function.ToLongFunction;
import org.jspecify.annotations.Nullable;
import picocli.CommandLine.Command;
import picocli.CommandLine.Option;

/** {@code torchstore bench}. */
@Command(
    name = "bench",
    description = {
      "Measures each transport that works from this host.",
      "It puts and gets a tensor in host memory under a throw-away key, and checks every byte."
          + " Like any put, that may evict versions that are neither newest nor pinned."
    })
public final class Bench extends ClientCommand {
  private static final int MOST_ROUNDS = 10_000;

  /** Either the speeds, or why the transport does not work. */
  record Speed(
      String transport,
      @Nullable Long putBytesPerSecond,
      @Nullable Long getBytesPerSecond,
      String detail) {}

  record Report(long sizeBytes, int rounds, List<Speed> transports) {}

  @Option(
      names = "--size",
      paramLabel = "SIZE",
      converter = Values.Size.class,
      description = "Of the tensor. Default: 256Mi.")
  private long sizeBytes = 256 << 20;

  @Option(
      names = "--rounds",
      paramLabel = "N",
      description = "The median is of so many, after one to warm up. Default: ${DEFAULT-VALUE}.")
  private int rounds = 5;

  @Override
  protected void run() {
    long mostBytes =
        ManagementFactory.getPlatformMXBean(OperatingSystemMXBean.class).getTotalMemorySize() / 4;
    if (sizeBytes < 1 || sizeBytes > mostBytes) {
      throw Failure.badInput(
          "--size must be from 1 byte to %s, a quarter of this host's memory",
          Sizes.format(mostBytes));
    }
    if (rounds < 1 || rounds > MOST_ROUNDS) {
      throw Failure.badInput("--rounds must be from 1 to %d", MOST_ROUNDS);
    }
    var speeds = new ArrayList<Speed>();
    try (var trips = new RoundTrips(sizeBytes)) {
      for (Transport transport : Transport.values()) {
        try (TorchStore store = options.client().transport(transport).connect()) {
          speeds.add(measure(store, transport, trips));
        }
      }
    }
    var table = new Table("TRANSPORT", "PUT", "GET", "DETAIL");
    for (Speed each : speeds) {
      table.row(
          each.transport,
          shown(each.putBytesPerSecond),
          shown(each.getBytesPerSecond),
          each.detail);
    }
    print(new Report(sizeBytes, rounds, speeds), table.toString());
    if (speeds.stream().allMatch(each -> each.putBytesPerSecond == null)) {
      throw new Failure(Exit.UNAVAILABLE, "no transport works. \"torchstore doctor\" says why.");
    }
  }

  private Speed measure(TorchStore store, Transport transport, RoundTrips trips) {
    var timings = new ArrayList<Timing>();
    try (var progress = new Progress(transport.toString(), 2 * sizeBytes * (rounds + 1))) {
      for (int round = 0; round <= rounds; round++) {
        timings.add(trips.make(store));
        progress.advance(2 * sizeBytes);
      }
    } catch (TorchStoreException failure) {
      Exit exit = Exit.of(failure.kind());
      // A GPU may lack room that the host has.
      if (exit == Exit.ACCESS_DENIED
          || (exit == Exit.STORE_FULL && transport != Transport.CUDA_IPC)) {
        throw failure;
      }
      return new Speed(transport.toString(), null, null, RoundTrips.cause(failure));
    } catch (Failure wrongBytes) {
      throw new Failure(
          wrongBytes.exit(), "by %s, %s".formatted(transport, wrongBytes.getMessage()));
    }
    timings.removeFirst();
    return new Speed(
        transport.toString(),
        median(timings, Timing::putNanos),
        median(timings, Timing::getNanos),
        "");
  }

  private long median(List<Timing> timings, ToLongFunction<Timing> nanos) {
    long[] sorted = timings.stream().mapToLong(nanos).sorted().toArray();
    return Math.round(sizeBytes * 1e9 / sorted[sorted.length / 2]);
  }

  private static String shown(@Nullable Long bytesPerSecond) {
    return bytesPerSecond == null ? "-" : Sizes.format(bytesPerSecond) + "/s";
  }
}
