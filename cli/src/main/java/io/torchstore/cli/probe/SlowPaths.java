package io.torchstore.cli.probe;

import static java.util.Objects.requireNonNull;

import com.google.common.collect.Lists;
import com.google.common.collect.Maps;
import com.google.common.math.Quantiles;
import io.torchstore.transport.registry.Transports;
import java.util.HashMap;
import java.util.List;
import java.util.Locale;
import java.util.Map;
import java.util.Objects;
import java.util.Set;
import java.util.function.Function;
import java.util.function.Predicate;
import java.util.stream.Collectors;

/** Finds the paths that are far slower than their like, and whose end is to blame. */
final class SlowPaths {
  private static final double SLOW = 1.0 / 3;

  private SlowPaths() {}

  /** The same paths. */
  static List<PathResult> marked(List<PathResult> all) {
    var causes = new HashMap<PathResult, String>();
    all.stream()
        .filter(path -> path.bytesPerSecond() != null)
        .collect(Collectors.groupingBy(SlowPaths::kindOf))
        .values()
        .forEach(alike -> explain(alike, causes));
    return all.stream()
        .map(path ->
            path.is("works") && causes.containsKey(path) ? path.slowFor(causes.get(path)) : path)
        .toList();
  }

  private static List<Object> kindOf(PathResult path) {
    return List.of(
        path.transport(),
        path.from().gpu() == null,
        path.to().gpu() == null,
        Objects.equals(path.from().gpu(), path.to().gpu()),
        path.to().volume() == null);
  }

  /**
   * The upper quartile is the measure, since one bad node of three is on two thirds of the paths.
   */
  private static void explain(List<PathResult> alike, Map<PathResult, String> causes) {
    double usual =
        Quantiles.quartiles()
            .index(3)
            .compute(Lists.transform(alike, path -> requireNonNull(path.bytesPerSecond())));
    Predicate<PathResult> isSlow = path -> requireNonNull(path.bytesPerSecond()) < SLOW * usual;
    Set<PathResult.End> senders = alwaysSlow(alike, PathResult::from, isSlow);
    Set<PathResult.End> receivers = alwaysSlow(alike, PathResult::to, isSlow);
    String against = String.format(Locale.ROOT, "Such paths reach %.3g GB/s. ", usual / 1e9);
    String suspects =
        Transports.maps(alike.getFirst().transport())
            ? "its NVLink or PCIe links, and at its load"
            : "its NIC, and at its CPU limit";
    for (PathResult path : alike.stream().filter(isSlow).toList()) {
      String blame;
      if (senders.contains(path.from())) {
        blame = "All that %s sends is slow: look at %s.".formatted(path.from(), suspects);
      } else if (receivers.contains(path.to())) {
        blame = "All that %s receives is slow: look at %s.".formatted(path.to(), suspects);
      } else {
        blame = "Neither end is slow with all others: look at the link between them, and its load.";
      }
      causes.put(path, against + blame);
    }
  }

  private static Set<PathResult.End> alwaysSlow(
      List<PathResult> alike,
      Function<PathResult, PathResult.End> end,
      Predicate<PathResult> isSlow) {
    Map<PathResult.End, List<PathResult>> byEnd =
        alike.stream().collect(Collectors.groupingBy(end));
    return Maps.filterValues(byEnd, its -> its.size() > 1 && its.stream().allMatch(isSlow))
        .keySet();
  }
}
