package io.torchstore.controller.catalog;

import static java.util.Objects.requireNonNull;
import static java.util.stream.Collectors.toSet;

import com.google.common.collect.Iterables;
import io.torchstore.controller.placement.Pool;
import java.util.Comparator;
import java.util.List;
import java.util.Map;
import java.util.Set;
import java.util.TreeMap;
import java.util.TreeSet;
import java.util.stream.Stream;

/** Owns the volumes: which are there, which are leaving, and each pool's free bytes. */
final class Volumes {
  private static final int RETIRED = 4096;

  final Map<String, VolumeSpec> specs = new TreeMap<>();
  final Map<String, Long> awaySinceMillis = new TreeMap<>();

  /** Away for so long that their pieces are rebuilt elsewhere. */
  final Set<String> absent = new TreeSet<>();

  final Set<String> draining = new TreeSet<>();

  /** Drained volumes that went away, by their incarnation. One that returns is still drained. */
  final Recent<String, Long> retired = new Recent<>(RETIRED);

  final Map<String, Long> lastOrders = new TreeMap<>();
  private final Map<Pool, Long> freeBytes =
      new TreeMap<>(Comparator.comparing(Pool::volume).thenComparing(Pool::gpu));

  void add(VolumeSpec volume) {
    specs.put(volume.id(), volume);
    for (String gpu : volume.memoryBytes().keySet()) {
      freeBytes.put(new Pool(volume.id(), gpu), volume.capacityBytes(gpu));
    }
  }

  void remove(String id) {
    specs.remove(id);
    freeBytes.keySet().removeIf(pool -> pool.volume().equals(id));
    awaySinceMillis.remove(id);
    absent.remove(id);
    draining.remove(id);
  }

  boolean has(String id) {
    return specs.containsKey(id);
  }

  VolumeSpec spec(String id) {
    return requireNonNull(specs.get(id));
  }

  boolean isRegistered(String id, long incarnation) {
    return has(id) && spec(id).incarnation() == incarnation;
  }

  boolean isAway(String id) {
    return awaySinceMillis.containsKey(id);
  }

  /** Whether it takes new pieces. */
  boolean isUp(String id) {
    return !isAway(id) && !draining.contains(id);
  }

  /** Whether what it holds counts as a replica. It does while the volume is briefly away. */
  boolean isStaying(String id) {
    return !absent.contains(id) && !draining.contains(id);
  }

  /** The volumes that are of a kind to keep a piece, wherever they are now. */
  Stream<String> suiting(boolean durable) {
    return specs.values().stream().filter(each -> !durable || each.hasDisk()).map(VolumeSpec::id);
  }

  boolean anyHasDisk() {
    return Iterables.any(specs.values(), VolumeSpec::hasDisk);
  }

  /** Those that a piece can be placed in. */
  List<Pool> pools(boolean durable) {
    return freeBytes.keySet().stream()
        .filter(pool -> isUp(pool.volume()) && (!durable || spec(pool.volume()).hasDisk()))
        .toList();
  }

  /** Host pools for one more replica, best first: on another node, and then the emptiest. */
  List<Pool> poolsBesides(List<String> holders, boolean durable) {
    Set<String> nodes =
        holders.stream().filter(this::isStaying).map(id -> spec(id).node()).collect(toSet());
    return pools(durable).stream()
        .filter(pool -> !pool.onGpu() && !holders.contains(pool.volume()))
        .sorted(
            Comparator.comparing((Pool pool) -> nodes.contains(spec(pool.volume()).node()))
                .thenComparingLong(pool -> -freeBytes(pool)))
        .toList();
  }

  void use(Pool pool, long bytes) {
    freeBytes.merge(pool, -bytes, Long::sum);
  }

  long freeBytes(Pool pool) {
    return requireNonNull(freeBytes.get(pool));
  }

  /** The size of the largest piece that the pool can take. */
  long memoryBytes(Pool pool) {
    return requireNonNull(spec(pool.volume()).memoryBytes().get(pool.gpu()));
  }

  long nextOrder(String id) {
    return lastOrders.merge(id, 1L, Long::sum);
  }
}
