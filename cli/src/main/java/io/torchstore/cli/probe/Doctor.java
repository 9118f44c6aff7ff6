package io.torchstore.cli.probe;

import com.google.common.collect.Iterables;
import io.torchstore.cli.client.ClientCommand;
import io.torchstore.cli.client.Exit;
import io.torchstore.cli.client.Failure;
import io.torchstore.cli.client.Table;
import io.torchstore.client.Description;
import io.torchstore.client.GetOptions;
import io.torchstore.client.Shard;
import io.torchstore.client.Tensor;
import io.torchstore.client.TorchStore;
import io.torchstore.client.TorchStoreException;
import io.torchstore.client.TorchStoreException.Kind;
import io.torchstore.client.Transport;
import io.torchstore.transport.ucx.UcxTransport;
import java.lang.foreign.Arena;
import java.util.ArrayList;
import java.util.Arrays;
import java.util.List;
import java.util.Map;
import org.jspecify.annotations.Nullable;
import picocli.CommandLine.ArgGroup;
import picocli.CommandLine.Command;

/** {@code torchstore doctor}. */
@Command(
    name = "doctor",
    description = {
      "Tries each transport from this host, and says what would make it work.",
      "It puts and gets 64 KiB under a throw-away key. Where it cannot put, it reads a little of"
          + " an existing key. It succeeds if any transport works."
    })
public final class Doctor extends ClientCommand {
  private static final int PROBE_BYTES = 64 << 10;
  private static final int KEYS_TRIED = 16;

  /** {@code result} is "works", "reads", "fails" or "untested". */
  record Finding(String transport, String result, String detail, String remedy) {
    Finding(Transport transport, String result, String detail) {
      this(
          transport.toString(),
          result,
          detail,
          result.equals("fails") ? Remedies.of(transport) : "");
    }
  }

  record Report(String address, List<Finding> transports) {}

  @ArgGroup(exclusive = false)
  private @Nullable ClusterCheck cluster;

  /** For when no transport has moved a byte. */
  private Exit obstacle = Exit.UNAVAILABLE;

  @Override
  protected void run() {
    reach();
    if (cluster != null) {
      conclude(cluster.run(options));
      return;
    }
    var findings = new ArrayList<Finding>();
    try (var trips = new RoundTrips(PROBE_BYTES)) {
      for (Transport transport : Transport.values()) {
        findings.add(examine(transport, trips));
      }
    }
    var table = new Table("TRANSPORT", "RESULT", "DETAIL");
    var remedies = new StringBuilder();
    for (Finding each : findings) {
      table.row(each.transport, each.result, each.detail);
      if (!each.remedy.isEmpty()) {
        remedies.append("\n\nFor %s: %s".formatted(each.transport, each.remedy));
      }
    }
    print(new Report(options.address(), findings), table.toString() + remedies);
    if (findings.stream().map(Finding::result).noneMatch(List.of("works", "reads")::contains)) {
      throw new Failure(obstacle, "no transport has moved a byte");
    }
  }

  private void conclude(ClusterCheck.Report report) {
    print(report, Matrix.of(report.paths()));
    long failed = report.paths().stream().filter(path -> path.is("fails")).count();
    if (failed > 0) {
      throw new Failure(Exit.OTHER, "%d of the paths failed".formatted(failed));
    }
    if (report.paths().stream().allMatch(path -> path.is("untested"))) {
      throw new Failure(Exit.STORE_FULL, "no path could be tested: make room, or lower --size");
    }
  }

  private void reach() {
    try {
      options.client().transport(Transport.GRPC).connect().close();
    } catch (TorchStoreException failure) {
      if (Exit.of(failure.kind()) != Exit.UNAVAILABLE) {
        throw failure;
      }
      throw new Failure(
          Exit.UNAVAILABLE,
          ("%s. No transport can be tried without a store: start one with \"torchstore serve\", or"
                  + " give its gRPC port in --address or TORCHSTORE_ADDRESS.")
              .formatted(failure.getMessage()));
    }
  }

  private Finding examine(Transport transport, RoundTrips trips) {
    try (TorchStore store = options.client().transport(transport).connect()) {
      try {
        trips.make(store);
      } catch (TorchStoreException refusal) {
        if (refusal.kind() != Kind.ACCESS_DENIED && refusal.kind() != Kind.STORE_FULL) {
          throw refusal;
        }
        obstacle = Exit.of(refusal.kind());
        String cause = RoundTrips.cause(refusal);
        return readsAnyKey(store)
            ? new Finding(transport, "reads", "puts are untested: " + cause)
            : new Finding(transport, "untested", "there is no tensor for it to read, and " + cause);
      }
      boolean noRdma = transport == Transport.UCX && !UcxTransport.hasRdma();
      return new Finding(
          transport, "works", noRdma ? "without RDMA, so it is used only when forced" : "");
    } catch (TorchStoreException | Failure failure) {
      return new Finding(transport, "fails", RoundTrips.cause(failure));
    }
  }

  private static boolean readsAnyKey(TorchStore store) {
    TorchStoreException refusal = null;
    for (String key : Iterables.limit(store.keys(), KEYS_TRIED)) {
      try {
        if (reads(store, key)) {
          return true;
        }
      } catch (TorchStoreException failure) {
        if (failure.kind() != Kind.TRANSPORT_UNAVAILABLE) {
          throw failure;
        }
        // A transport that maps reaches one kind of memory, and another key may lie in that.
        boolean isOtherKind = String.valueOf(failure.getMessage()).contains("the piece is in ");
        refusal = isOtherKind ? refusal : failure;
      }
    }
    if (refusal != null) {
      throw refusal;
    }
    return false;
  }

  private static boolean reads(TorchStore store, String key) {
    try (var arena = Arena.ofConfined()) {
      Description held = store.describe(key);
      for (Description.Entry entry : held.entries()) {
        if (entry.dtype().isPresent() && !entry.shape().contains(0L)) {
          long[] shape = entry.shape().stream().mapToLong(Long::longValue).toArray();
          long[] ones = Arrays.stream(shape).map(_ -> 1).toArray();
          Tensor first = Tensor.allocate(arena, entry.dtype().get(), ones);
          Shard corner = Shard.of(first, new long[shape.length], shape);
          if (held.isStateDict()) {
            store.getStateDict(key, Map.of(entry.name(), corner), GetOptions.DEFAULT.withSubset());
          } else {
            store.get(key, corner);
          }
          return true;
        }
      }
    } catch (TorchStoreException failure) {
      if (Exit.of(failure.kind()) != Exit.NOT_FOUND) {
        throw failure;
      }
    }
    return false;
  }
}
