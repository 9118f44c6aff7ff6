package io.torchstore.controller.copies;

import com.google.common.collect.Iterables;
import io.torchstore.protocol.Limits;
import java.util.ArrayList;
import java.util.Collections;
import java.util.HashMap;
import java.util.LinkedHashMap;
import java.util.LinkedHashSet;
import java.util.List;
import java.util.Map;
import java.util.Set;
import java.util.concurrent.ThreadLocalRandom;
import java.util.stream.IntStream;
import org.jspecify.annotations.Nullable;

/**
 * Owns, for each piece, the volumes that hold or are pulling a copy, in the order that they came.
 * This is outside the log: volumes say it again when they reconnect, and a wrong entry costs a
 * reader one refusal.
 */
public final class CopyDirectory {
  /** How many holders a reader or a volume hears of, besides the origin and its parent. */
  private static final int FEW = 4;

  private static final class Listed {
    final String volume;
    boolean isComplete;
    boolean hasParent;

    /** Null for the origin. */
    @Nullable Listed parent;

    Listed(String volume) {
      this.volume = volume;
    }
  }

  public final Relays relays = new Relays();
  private final Map<Long, LinkedHashMap<String, Listed>> byPiece = new HashMap<>();

  /** A volume that is listed already keeps its place. */
  public synchronized void add(long piece, String volume, boolean complete) {
    byPiece
            .computeIfAbsent(piece, _ -> new LinkedHashMap<>())
            .computeIfAbsent(volume, Listed::new)
            .isComplete =
        complete;
  }

  public synchronized void drop(long piece, String volume) {
    byPiece.computeIfPresent(
        piece,
        (_, volumes) -> {
          volumes.remove(volume);
          return volumes.isEmpty() ? null : volumes;
        });
  }

  public synchronized void dropAll(String volume) {
    List.copyOf(byPiece.keySet()).forEach(piece -> drop(piece, volume));
  }

  /** Returns the volumes that were listed. */
  public synchronized Set<String> forget(long piece) {
    relays.forget(piece);
    Map<String, Listed> volumes = byPiece.remove(piece);
    return volumes == null ? Set.of() : volumes.keySet();
  }

  /** A few volumes that have all of it, chosen anew each time to spread the readers. */
  public synchronized List<String> someComplete(long piece) {
    return few(
        of(piece).stream().filter(each -> each.isComplete).map(each -> each.volume).toList());
  }

  /**
   * Where a listed volume is to pull from, best first. After its parent come earlier places and
   * complete copies, neither of which can be waiting for this volume.
   */
  public synchronized List<String> sources(
      long piece, long sizeBytes, String volume, List<String> origins) {
    List<Listed> listed = of(piece);
    int place = Iterables.indexOf(listed, each -> each.volume.equals(volume));
    if (place < 0) {
      return origins;
    }
    Listed own = listed.get(place);
    if (!own.hasParent || (own.parent != null && !listed.contains(own.parent))) {
      own.hasParent = false;
      own.parent = parentAmong(listed, place, sizeBytes);
      own.hasParent = true;
    }
    var sources = new LinkedHashSet<>(own.parent == null ? origins : List.of(own.parent.volume));
    sources.addAll(
        few(
            IntStream.range(0, listed.size())
                .filter(other -> other < place || listed.get(other).isComplete)
                .mapToObj(other -> listed.get(other).volume)
                .toList()));
    sources.addAll(origins);
    sources.remove(volume);
    return List.copyOf(sources);
  }

  /**
   * The holder by way of which the piece would arrive first. Each copy that it is sending already
   * costs the piece's size, and each hop from a whole copy one chunk. So large pieces go down a
   * chain, in which each volume sends what it receives, and small ones down a tree.
   */
  private static @Nullable Listed parentAmong(List<Listed> listed, int place, long sizeBytes) {
    var children = new HashMap<@Nullable Listed, Integer>();
    listed.stream()
        .filter(each -> each.hasParent && !each.isComplete)
        .forEach(each -> children.merge(each.parent, 1, Integer::sum));
    var hops = new HashMap<@Nullable Listed, Integer>();
    Listed best = null;
    long least = children.getOrDefault(null, 0) * sizeBytes;
    for (Listed each : listed.subList(0, place)) {
      int depth = each.isComplete ? 0 : hops.getOrDefault(each.parent, 0) + 1;
      hops.put(each, depth);
      long cost =
          children.getOrDefault(each, 0) * sizeBytes
              + depth * Math.min(sizeBytes, Limits.PULL_CHUNK_BYTES);
      if (cost <= least) {
        best = each;
        least = cost;
      }
    }
    return best;
  }

  private List<Listed> of(long piece) {
    Map<String, Listed> volumes = byPiece.get(piece);
    return volumes == null ? List.of() : List.copyOf(volumes.values());
  }

  private static List<String> few(List<String> volumes) {
    var shuffled = new ArrayList<>(volumes);
    Collections.shuffle(shuffled, ThreadLocalRandom.current());
    return shuffled.subList(0, Math.min(FEW, shuffled.size()));
  }
}
