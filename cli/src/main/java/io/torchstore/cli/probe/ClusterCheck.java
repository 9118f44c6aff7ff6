package io.torchstore.cli.probe;

import com.google.common.collect.Maps;
import io.torchstore.cli.client.Catalog;
import io.torchstore.cli.client.ClientOptions;
import io.torchstore.cli.client.Exit;
import io.torchstore.cli.client.Failure;
import io.torchstore.cli.options.Values;
import io.torchstore.protocol.Sizes;
import io.torchstore.transport.probe.Probe;
import io.torchstore.wire.VolumeStatus;
import java.util.List;
import java.util.Map;
import java.util.TreeMap;
import org.jspecify.annotations.Nullable;
import picocli.CommandLine.Option;

/** {@code torchstore doctor --cluster}. */
final class ClusterCheck {
  private static final long LEAST_BYTES = 1 << 20;

  record Report(String address, long sizeBytes, List<PathResult> paths) {}

  @Option(
      names = "--cluster",
      required = true,
      description =
          "Moves checked bytes between every two volumes and GPUs, by each transport, and prints their"
              + " speeds. It needs an admin token, and fails if any path does.")
  boolean isAsked;

  @Option(
      names = "--volumes",
      paramLabel = "ID",
      split = ",",
      description = "With --cluster: only among these.")
  @Nullable List<String> ids;

  @Option(
      names = "--size",
      paramLabel = "SIZE",
      converter = Values.Size.class,
      description = "With --cluster: what each path moves, from 1Mi to 256Mi. Default: 32Mi.")
  long sizeBytes = 32 << 20;

  Report run(ClientOptions options) {
    if (sizeBytes < LEAST_BYTES || sizeBytes > Probe.MOST_BYTES) {
      throw Failure.badInput(
          "--size must be from %s to %s",
          Sizes.format(LEAST_BYTES), Sizes.format(Probe.MOST_BYTES));
    }
    try (var catalog = new Catalog(options, "examine the store")) {
      List<VolumeStatus> volumes = chosen(catalog.status().getVolumesList());
      try (var samples = new Samples(options, catalog, sizeBytes);
          var survey = new Survey(catalog.credentials(), sizeBytes)) {
        List<List<Samples.Sample>> byVolume =
            volumes.stream()
                .map(volume ->
                    volume.getInfo().getPoolsList().stream()
                        .map(pool -> samples.put(volume, pool))
                        .toList())
                .toList();
        return new Report(options.address(), sizeBytes, survey.of(byVolume));
      }
    }
  }

  static Failure denied() {
    return new Failure(Exit.ACCESS_DENIED, "--cluster needs an admin token");
  }

  private List<VolumeStatus> chosen(List<VolumeStatus> all) {
    Map<String, VolumeStatus> byId =
        new TreeMap<>(Maps.uniqueIndex(all, volume -> volume.getInfo().getRef().getId()));
    if (byId.isEmpty()) {
      throw new Failure(Exit.UNAVAILABLE, "the store has no volume");
    }
    List<String> named =
        ids == null ? List.copyOf(byId.keySet()) : ids.stream().map(String::strip).toList();
    if (named.isEmpty()) {
      throw Failure.badInput("--volumes names no volume");
    }
    for (String id : named) {
      if (!byId.containsKey(id)) {
        throw new Failure(
            Exit.NOT_FOUND,
            "there is no volume \"%s\". \"torchstore status\" lists them.".formatted(id));
      }
    }
    return List.copyOf(Maps.filterKeys(byId, named::contains).values());
  }
}
