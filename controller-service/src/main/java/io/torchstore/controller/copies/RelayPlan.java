package io.torchstore.controller.copies;

import com.google.common.collect.ArrayListMultimap;
import com.google.common.collect.Iterables;
import com.google.common.collect.ListMultimap;
import io.torchstore.protocol.Limits;
import java.util.ArrayList;
import java.util.Collections;
import java.util.Comparator;
import java.util.List;
import java.util.Map;
import java.util.Optional;
import java.util.TreeMap;

/**
 * Chooses the volumes that pull a whole piece so as to serve parts of it to other nodes. It keeps
 * relieving the busiest sender, for as long as that makes no other volume as busy. A piece's
 * readers take its holders in turn.
 */
final class RelayPlan {
  /** {@code partialBytes} are by the reading node's volume. */
  record Wanted(long sizeBytes, List<String> homes, Map<String, Long> partialBytes) {}

  private static final class Spread {
    final Wanted wanted;
    final List<String> relays = new ArrayList<>();
    long remoteBytes;

    Spread(Wanted wanted) {
      this.wanted = wanted;
      remoteBytes = wanted.partialBytes.values().stream().mapToLong(Long::longValue).sum();
    }

    /** Once there are relays, each holder also passes the whole piece on. */
    long eachSends(int moreRelays, long spared) {
      int count = relays.size() + moreRelays;
      return (remoteBytes - spared) / (wanted.homes.size() + count)
          + (count > 0 ? wanted.sizeBytes : 0);
    }

    Iterable<String> holders() {
      return Iterables.concat(wanted.homes, relays);
    }
  }

  // Sorted, so that the same wants give the same plan, and relays keep their bases for deltas.
  private final Map<String, Long> received = new TreeMap<>();
  private final Map<String, Long> sent = new TreeMap<>();
  private final ListMultimap<String, Spread> held = ArrayListMultimap.create();

  private RelayPlan() {}

  /** Each piece's relays. Every piece has a home. */
  static List<List<String>> of(List<Wanted> pieces) {
    var plan = new RelayPlan();
    List<Spread> all = pieces.stream().map(Spread::new).toList();
    for (Spread each : all) {
      each.wanted.partialBytes.forEach(
          (volume, bytes) -> plan.received.merge(volume, bytes, Long::sum));
      each.wanted.homes.forEach(home -> plan.held.put(home, each));
      plan.charge(each, 1);
    }
    for (boolean helps = !plan.received.isEmpty(); helps; ) {
      helps = plan.relieveTheBusiest();
    }
    return all.stream().map(each -> each.relays).toList();
  }

  private void charge(Spread piece, int sign) {
    piece.holders().forEach(holder -> sent.merge(holder, sign * piece.eachSends(0, 0), Long::sum));
  }

  private boolean relieveTheBusiest() {
    Map.Entry<String, Long> busiest =
        Collections.max(sent.entrySet(), Map.Entry.comparingByValue());
    long mostBytes = busiest.getValue();
    Spread piece =
        Collections.max(
            held.get(busiest.getKey()),
            Comparator.comparingLong(each -> each.eachSends(0, 0) - each.eachSends(1, 0)));
    Optional<Map.Entry<String, Long>> idlest =
        received.entrySet().stream()
            .filter(each -> !Iterables.contains(piece.holders(), each.getKey()))
            .min(
                Map.Entry.<String, Long>comparingByValue()
                    .thenComparing(each -> sent.getOrDefault(each.getKey(), 0L)));
    if (idlest.isEmpty()) {
      return false;
    }
    String relay = idlest.get().getKey();
    long spared = piece.wanted.partialBytes.getOrDefault(relay, 0L);
    long receives = idlest.get().getValue() + piece.wanted.sizeBytes - spared;
    long sends = sent.getOrDefault(relay, 0L) + piece.eachSends(1, spared);
    long relief = piece.eachSends(0, 0) - piece.eachSends(1, spared);
    if (relief < Limits.PULL_CHUNK_BYTES || sends >= mostBytes || receives >= mostBytes) {
      return false;
    }
    charge(piece, -1);
    piece.relays.add(relay);
    piece.remoteBytes -= spared;
    charge(piece, 1);
    held.put(relay, piece);
    received.put(relay, receives);
    return true;
  }
}
