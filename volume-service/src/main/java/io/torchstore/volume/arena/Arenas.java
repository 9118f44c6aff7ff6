package io.torchstore.volume.arena;

import com.google.common.collect.Lists;
import com.google.common.collect.Maps;
import io.torchstore.protocol.Limits;
import io.torchstore.protocol.StoreException;
import io.torchstore.transport.memory.Gpu;
import io.torchstore.transport.memory.GpuMemory;
import io.torchstore.transport.memory.HostMemory;
import io.torchstore.transport.memory.Memory;
import io.torchstore.transport.memory.Spans;
import java.util.LinkedHashMap;
import java.util.List;
import java.util.Map;
import java.util.Set;
import java.util.concurrent.ConcurrentHashMap;
import java.util.concurrent.CopyOnWriteArrayList;
import java.util.function.LongFunction;

/**
 * Owns a volume's memory: a pool on the host and one on each GPU. Arenas last as long as the
 * process, because clients keep them mapped.
 */
public final class Arenas {
  /** The name of the host's pool. The others go by their GPU's UUID. */
  public static final String HOST = "";

  private final List<Memory> byId = new CopyOnWriteArrayList<>();

  /** With the names of their pools. */
  private final Map<Integer, String> cold = new ConcurrentHashMap<>();

  private final Map<Integer, String> warmed = new ConcurrentHashMap<>();
  private final Map<String, Allocator> pools = new LinkedHashMap<>();

  public Arenas(long hostBytes, List<Gpu> gpus, long bytesOnEachGpu) {
    addPool(HOST, hostBytes, HostMemory::new);
    gpus.forEach(gpu -> addPool(gpu.uuid(), bytesOnEachGpu, size -> new GpuMemory(gpu, size)));
  }

  private void addPool(String name, long capacityBytes, LongFunction<Memory> source) {
    pools.put(name, new Allocator(capacityBytes, size -> add(name, source.apply(size))));
  }

  private synchronized int add(String pool, Memory arena) {
    byId.add(arena);
    cold.put(byId.size() - 1, pool);
    return byId.size() - 1;
  }

  public Set<String> poolNames() {
    return pools.keySet();
  }

  public Allocator pool(String name) {
    Allocator pool = pools.get(name);
    if (pool == null) {
      throw StoreException.invalid("the volume has no memory on GPU " + name);
    }
    return pool;
  }

  public Memory arena(int id) {
    Limits.check("the arena's id", id, byId.size() - 1L);
    return byId.get(id);
  }

  public Spans spans(List<Extent> extents) {
    return new Spans(
        Lists.transform(
            extents, each -> new Spans.Span(arena(each.arena()), each.offset(), each.sizeBytes())));
  }

  /** Warms those of the extents' arenas that are new. It is slow, so no lock should be held. */
  public void warm(List<Extent> extents) {
    for (Extent extent : extents) {
      String pool = cold.remove(extent.arena());
      if (pool != null) {
        arena(extent.arena()).warm();
        warmed.put(extent.arena(), pool);
      }
    }
  }

  /** Each of them whole. */
  public List<Extent> warmed(String pool) {
    return Maps.filterValues(warmed, pool::equals).keySet().stream()
        .sorted()
        .map(id -> new Extent(id, 0, arena(id).sizeBytes()))
        .toList();
  }
}
