package io.torchstore.controller.catalog;

import io.torchstore.protocol.StoreException;
import io.torchstore.wire.ErrorCode;
import java.time.Duration;
import java.util.ArrayList;
import java.util.BitSet;
import java.util.LinkedHashMap;
import java.util.List;
import java.util.Optional;
import java.util.function.Predicate;

/**
 * Owns what is left of a group's dropped versions, until every rank has heard: without it, a late
 * rank would join the next version with its data for this one.
 */
final class DroppedVersions {
  private static final int MAX_SERIES = 65_536;
  private static final int MAX_IN_SERIES = 1024;
  private static final String USE_STEP =
      " Ranks without step= are matched by counting their puts; pass step= to every put.";

  /** {@code met} has the ranks whose put of it is over. */
  record Dropped(long number, String reason, BitSet met, boolean someSucceeded) {}

  final LinkedHashMap<Series, List<Dropped>> bySeries = new LinkedHashMap<>();
  private final Changes changes;

  DroppedVersions(Changes changes) {
    this.changes = changes;
  }

  void add(Series series, Dropped dropped) {
    List<Dropped> all = bySeries.computeIfAbsent(series, _ -> new ArrayList<>());
    if (all.size() < MAX_IN_SERIES) {
      all.add(dropped);
    } else {
      all.set(0, new Dropped(dropped.number, dropped.reason, dropped.met, true));
    }
    forgetSettled(series, all);
    if (bySeries.size() > MAX_SERIES) {
      bySeries.pollFirstEntry();
    }
  }

  /** For series whose ranks will send no more. */
  void forget(KeyName key, Predicate<Series> which) {
    bySeries.keySet().removeIf(series -> series.key().equals(key) && which.test(series));
  }

  /** Whether ranks that count their puts can never again be matched. */
  boolean isInDoubt(Series series) {
    return series.step().isEmpty() && of(series).stream().anyMatch(Dropped::someSucceeded);
  }

  /** Refuses a counted put that follows a failure on some ranks, as far as is known. */
  void checkCount(Put put, long beforeVersion) {
    Series series = Series.of(put);
    int rank = put.writer().rank();
    for (Dropped dropped : put.isCounted() ? of(series) : List.<Dropped>of()) {
      if (dropped.someSucceeded || (dropped.number < beforeVersion && dropped.met.get(rank))) {
        throw new StoreException(
            ErrorCode.PUT_ABORTED,
            "a put of this key failed on only some ranks (%s).%s"
                .formatted(dropped.reason, USE_STEP),
            dropped.someSucceeded ? Duration.ZERO : StoreException.BRIEFLY);
      }
    }
  }

  /** If the put belongs to a dropped version before that one, ends it and gives the refusal. */
  Optional<StoreException> meetLate(Put put, long beforeVersion) {
    Series series = Series.of(put);
    List<Dropped> all = of(series);
    return all.stream()
        .filter(dropped -> dropped.number < beforeVersion && !dropped.met.get(put.writer().rank()))
        .findFirst()
        .map(dropped -> {
          dropped.met.set(put.writer().rank());
          forgetSettled(series, all);
          return refusal(put, dropped.reason);
        });
  }

  static StoreException refusal(Put put, String reason) {
    return new StoreException(
        ErrorCode.PUT_ABORTED,
        "its version was dropped: %s.%s".formatted(reason, put.isCounted() ? USE_STEP : ""));
  }

  private void forgetSettled(Series series, List<Dropped> all) {
    boolean counted = series.step().isEmpty();
    if (all.removeIf(
        dropped ->
            dropped.met.cardinality() == series.size() && !(counted && dropped.someSucceeded))) {
      changes.madeWay();
    }
    if (all.isEmpty()) {
      bySeries.remove(series);
    }
  }

  private List<Dropped> of(Series series) {
    return bySeries.getOrDefault(series, List.of());
  }
}
