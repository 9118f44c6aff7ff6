package io.torchstore.protocol.plan;

import io.torchstore.protocol.StoreException;
import io.torchstore.protocol.plan.Copy.Dim;
import io.torchstore.wire.ErrorCode;
import io.torchstore.wire.Regions;
import java.util.ArrayList;
import java.util.Comparator;
import java.util.List;
import java.util.Map;
import java.util.NavigableMap;
import java.util.TreeMap;

/** The ways to cut and arrange the copies of one piece. */
public final class StridedCopies {
  /** Where the next bytes of a piece are mapped. */
  public record Span(long address, long sizeBytes) {}

  /** A floor on each copy's share of a batch bounds the size of its description too. */
  private static final long LEAST_COST_BYTES = 256;

  private StridedCopies() {}

  public static long sizeBytes(List<Copy> copies) {
    return copies.stream().mapToLong(Copy::sizeBytes).sum();
  }

  /**
   * The same copies, in lists that each store at most so many bytes. The widest elements come
   * first, so that each is aligned when a list is packed.
   */
  public static List<List<Copy>> batches(List<Copy> copies, long mostBytes) {
    var cuts = new ArrayList<Copy>();
    copies.forEach(copy -> copy.cut(mostBytes, cuts::add));
    cuts.sort(Comparator.comparingInt(copy -> -copy.stored().element().sizeBytes()));
    var batches = new ArrayList<List<Copy>>();
    long room = 0;
    for (Copy copy : cuts) {
      long cost = Math.max(copy.sizeBytes(), LEAST_COST_BYTES);
      if (cost > room) {
        batches.add(new ArrayList<>());
        room = mostBytes;
      }
      batches.getLast().add(copy);
      room -= cost;
    }
    return batches;
  }

  /** The same copies, with their stored sides laid end to end at an address. */
  public static List<Copy> packed(List<Copy> batch, long address) {
    var packed = new ArrayList<Copy>(batch.size());
    long next = address;
    for (Copy copy : batch) {
      packed.add(copy.packedAt(next));
      next += copy.sizeBytes();
    }
    return packed;
  }

  /** Names the stored bytes of a batch, in the order that {@link #packed} lays them out. */
  public static List<Regions> regions(List<Copy> batch) {
    var regions = new ArrayList<Regions.Builder>();
    Copy last = null;
    for (Copy copy : batch) {
      if (last == null
          || !last.dims().equals(copy.dims())
          || !last.stored().element().equals(copy.stored().element())) {
        regions.add(shapeOf(copy));
      }
      regions.getLast().addOffsets(copy.stored().start());
      last = copy;
    }
    return regions.stream().map(Regions.Builder::build).toList();
  }

  private static Regions.Builder shapeOf(Copy copy) {
    var outer = new ArrayList<>(copy.dims());
    long runBytes = copy.stored().element().sizeBytes();
    while (!outer.isEmpty() && outer.getLast().storedStride() == runBytes) {
      runBytes *= outer.removeLast().size();
    }
    var regions = Regions.newBuilder().setRunBytes(runBytes);
    outer.forEach(dim -> regions.addCounts(dim.size()).addStrides(dim.storedStride()));
    return regions;
  }

  /** Turns offsets in a piece into addresses, cutting each copy that crosses between spans. */
  public static List<Copy> placed(List<Copy> copies, List<Span> spans) {
    var byEnd = new TreeMap<Long, Span>();
    long end = 0;
    for (Span span : spans) {
      end += span.sizeBytes;
      byEnd.put(end, span);
    }
    var placed = new ArrayList<Copy>(copies.size());
    copies.forEach(copy -> place(copy, byEnd, placed));
    return placed;
  }

  private static void place(Copy copy, NavigableMap<Long, Span> byEnd, List<Copy> placed) {
    Copy rest = copy;
    while (true) {
      Map.Entry<Long, Span> span = byEnd.higherEntry(rest.stored().start());
      long room = span == null ? 0 : span.getKey() - rest.stored().start();
      if (span == null || room < rest.stored().element().sizeBytes()) {
        throw new StoreException(ErrorCode.VERSION_LOST, "a piece is smaller than its layout says");
      }
      if (rest.storedReach() <= room) {
        long address = span.getValue().address + span.getValue().sizeBytes - room;
        var stored = new Copy.End(rest.stored().element(), address);
        placed.add(new Copy(rest.dims(), stored, rest.local(), rest.block()));
        return;
      }
      // Cuts before the row that crosses the boundary, or after it if it is the first.
      Dim outer = rest.dims().getFirst();
      long rowReach = rest.storedReach() - (outer.size() - 1) * outer.storedStride();
      long before = Math.max(1, Math.floorDiv(room - rowReach, outer.storedStride()) + 1);
      place(rest.rows(0, before), byEnd, placed);
      rest = rest.rows(before, outer.size());
    }
  }
}
