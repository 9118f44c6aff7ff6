package io.torchstore.volume.arena;

import com.google.common.collect.Iterables;
import io.torchstore.protocol.Limits;
import java.util.ArrayList;
import java.util.Comparator;
import java.util.List;
import java.util.NavigableSet;
import java.util.Optional;
import java.util.TreeSet;
import java.util.function.LongToIntFunction;
import org.jspecify.annotations.Nullable;

/**
 * Owns the free pages of one pool. An allocation may take several extents, so it succeeds whenever
 * enough bytes are free: fragmentation cannot fill a volume. It adds an arena only when the pages
 * that it has will not do, since a page's first touch costs ten times a copy. Not thread-safe.
 */
public final class Allocator {
  /** More extents than this slow a copy's planning down, so the pool would rather grow. */
  static final int FEW_EXTENTS = 16;

  private static final long GROWTH_STEP_BYTES = 2 << 20;
  private static final long MIN_GROWTH_BYTES = 32 << 20;
  private static final long MAX_SPARE_GROWTH_BYTES = 1 << 30;
  private static final Comparator<Extent> BY_PLACE =
      Comparator.comparingInt(Extent::arena).thenComparingLong(Extent::offset);

  private final NavigableSet<Extent> byPlace = new TreeSet<>(BY_PLACE);
  private final NavigableSet<Extent> bySize =
      new TreeSet<>(Comparator.comparingLong(Extent::sizeBytes).thenComparing(BY_PLACE));
  private final long capacityBytes;
  private final LongToIntFunction newArena;
  private long grownBytes;
  private long usedBytes;

  /** {@code newArena} makes an arena of a given size and returns its id. */
  public Allocator(long capacityBytes, LongToIntFunction newArena) {
    this.capacityBytes = capacityBytes / Limits.PAGE_BYTES * Limits.PAGE_BYTES;
    this.newArena = newArena;
  }

  public long capacityBytes() {
    return capacityBytes;
  }

  public long grownBytes() {
    return grownBytes;
  }

  public long freeBytes() {
    return capacityBytes - usedBytes;
  }

  /** Whether the pages that it already has will do. */
  public boolean hasSpare(long sizeBytes) {
    return largestFew() >= Limits.footprint(sizeBytes);
  }

  public Optional<List<Extent>> allocate(long sizeBytes) {
    long need = Limits.footprint(sizeBytes);
    if (need > freeBytes()) {
      return Optional.empty();
    }
    if (grownBytes < capacityBytes && largestFew() < need) {
      grow(need);
    }
    var extents = new ArrayList<Extent>();
    for (long left = need; left > 0; left -= extents.getLast().sizeBytes()) {
      Extent fit = bySize.ceiling(new Extent(Integer.MIN_VALUE, 0, left));
      extents.add(take(fit == null ? bySize.last() : fit, left));
    }
    usedBytes += need;
    return Optional.of(List.copyOf(extents));
  }

  public void free(List<Extent> extents) {
    for (Extent extent : extents) {
      usedBytes -= extent.sizeBytes();
      add(joined(byPlace.lower(extent), extent, byPlace.higher(extent)));
    }
  }

  private long largestFew() {
    long sum = 0;
    for (Extent extent : Iterables.limit(bySize.descendingSet(), FEW_EXTENTS)) {
      sum += extent.sizeBytes();
    }
    return sum;
  }

  /** Small requests grow the pool by a share of its size, which keeps the arenas few. */
  public Extent grow(long need) {
    long wanted =
        Math.max(need, Math.clamp(grownBytes / 4, MIN_GROWTH_BYTES, MAX_SPARE_GROWTH_BYTES));
    long size =
        Math.min(
            Math.ceilDiv(wanted, GROWTH_STEP_BYTES) * GROWTH_STEP_BYTES,
            capacityBytes - grownBytes);
    var arena = new Extent(newArena.applyAsInt(size), 0, size);
    add(arena);
    grownBytes += size;
    return arena;
  }

  private Extent take(Extent from, long atMost) {
    remove(from);
    if (from.sizeBytes() <= atMost) {
      return from;
    }
    add(new Extent(from.arena(), from.offset() + atMost, from.sizeBytes() - atMost));
    return new Extent(from.arena(), from.offset(), atMost);
  }

  private Extent joined(@Nullable Extent before, Extent extent, @Nullable Extent after) {
    long start = extent.offset();
    long end = extent.end();
    if (before != null && before.arena() == extent.arena() && before.end() == start) {
      remove(before);
      start = before.offset();
    }
    if (after != null && after.arena() == extent.arena() && after.offset() == end) {
      remove(after);
      end = after.end();
    }
    return new Extent(extent.arena(), start, end - start);
  }

  private void add(Extent free) {
    byPlace.add(free);
    bySize.add(free);
  }

  private void remove(Extent free) {
    byPlace.remove(free);
    bySize.remove(free);
  }
}
