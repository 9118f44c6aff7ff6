package io.torchstore.controller.copies;

import java.util.ArrayList;
import java.util.Collections;
import java.util.HashMap;
import java.util.LinkedHashMap;
import java.util.LinkedHashSet;
import java.util.List;
import java.util.Map;
import java.util.Set;
import java.util.concurrent.ThreadLocalRandom;

/**
 * Owns, for each piece, the volumes that hold or are pulling a copy, in the order that they came.
 * This is outside the log: volumes say it again when they reconnect, and a wrong entry costs a
 * reader one refusal.
 */
public final class CopyDirectory {
  /** How many holders a reader or a volume hears of, besides the origin and its parent. */
  private static final int FEW = 4;

  /** Whether each volume's copy is complete. */
  private final Map<Long, LinkedHashMap<String, Boolean>> byPiece = new HashMap<>();

  /** A volume that is listed already keeps its place. */
  public synchronized void add(long piece, String volume, boolean complete) {
    byPiece.computeIfAbsent(piece, _ -> new LinkedHashMap<>()).put(volume, complete);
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
    Map<String, Boolean> volumes = byPiece.remove(piece);
    return volumes == null ? Set.of() : volumes.keySet();
  }

  /** A few volumes that have all of it, chosen anew each time to spread the readers. */
  public synchronized List<String> someComplete(long piece) {
    return few(
        of(piece).entrySet().stream().filter(Map.Entry::getValue).map(Map.Entry::getKey).toList());
  }

  /**
   * Where a listed volume is to pull from, best first. The places form a binary tree whose root is
   * the first origin, so no holder sends a piece more than twice. After the parent come earlier
   * places and complete copies, neither of which can be waiting for this volume.
   */
  public synchronized List<String> sources(long piece, String volume, List<String> origins) {
    Map<String, Boolean> complete = of(piece);
    var listed = new ArrayList<>(complete.keySet());
    int place = listed.indexOf(volume) + 1;
    int parent = (place - 1) / 2;
    var sources = new LinkedHashSet<String>();
    sources.addAll(parent == 0 ? origins : List.of(listed.get(parent - 1)));
    var others = new ArrayList<String>();
    for (int other = 1; other <= listed.size(); other++) {
      if (other < place || complete.getOrDefault(listed.get(other - 1), false)) {
        others.add(listed.get(other - 1));
      }
    }
    sources.addAll(few(others));
    sources.addAll(origins);
    sources.remove(volume);
    return List.copyOf(sources);
  }

  private Map<String, Boolean> of(long piece) {
    Map<String, Boolean> volumes = byPiece.get(piece);
    return volumes == null ? Map.of() : volumes;
  }

  private static List<String> few(List<String> volumes) {
    var shuffled = new ArrayList<>(volumes);
    Collections.shuffle(shuffled, ThreadLocalRandom.current());
    return shuffled.subList(0, Math.min(FEW, shuffled.size()));
  }
}
