package io.torchstore.transport.copy;

import io.torchstore.protocol.plan.Copy;
import io.torchstore.protocol.plan.Copy.Dim;
import io.torchstore.protocol.plan.Element;
import java.util.ArrayList;
import java.util.LinkedHashMap;
import java.util.List;
import java.util.Map;

/**
 * The words that copy_table.cu takes: a header for each family of copies that have one shape, then
 * each member's source and target address.
 *
 * <pre>
 * 0 first tile | 1 tiles per member | 2 index of its pairs | 3 units | 4 width
 * 5 source kind | 6 target kind | 7 rank | 8 sizes | 14 source strides | 20 target strides
 * </pre>
 */
final class CopyTable {
  // As in the kernel.
  static final int THREADS = 128;
  static final int IN_FLIGHT = 4;
  static final int TILE_UNITS = THREADS * IN_FLIGHT;
  static final int MAX_RANK = 6;
  static final int HEADER_WORDS = 8 + 3 * MAX_RANK;

  private static final long MEMBER_BYTES = 1 << 30;
  private static final int WIDEST_BYTES = 16;
  private static final int WIDEST_CAST = 4;

  /** Members share a family only if they are aligned alike, so one odd member slows no other. */
  private record Family(
      List<Dim> dims, Element stored, Element local, long storedAlignment, long localAlignment) {}

  /** A family's shape in the units that one thread moves, outermost dimension first. */
  private record Units(long width, List<Dim> dims) {}

  private final Map<Family, List<Copy>> members = new LinkedHashMap<>();
  private final long[] words;
  private long tiles;

  /** The copies have been placed. */
  CopyTable(List<Copy> copies, boolean reading) {
    copies.forEach(whole -> whole.cut(MEMBER_BYTES, this::add));
    int pairs = members.size() * HEADER_WORDS;
    words = new long[pairs + 2 * members.values().stream().mapToInt(List::size).sum()];
    int header = 0;
    for (List<Copy> family : members.values()) {
      describe(family, header, pairs, reading);
      header += HEADER_WORDS;
      for (Copy copy : family) {
        words[pairs + (reading ? 0 : 1)] = copy.stored().start();
        words[pairs + (reading ? 1 : 0)] = localAddress(copy);
        pairs += 2;
      }
    }
  }

  private void add(Copy copy) {
    // One dimension is kept for splitting an element that is wider than its alignment.
    if (copy.dims().size() >= MAX_RANK) {
      for (long row = 0; row < copy.dims().getFirst().size(); row++) {
        add(copy.rows(row, row + 1));
      }
    } else {
      members.computeIfAbsent(familyOf(copy), _ -> new ArrayList<>()).add(copy);
    }
  }

  static long localAddress(Copy copy) {
    return copy.block().bytes().address() + copy.local().start();
  }

  private static Family familyOf(Copy copy) {
    long stored = copy.stored().start() | WIDEST_BYTES;
    long local = localAddress(copy) | WIDEST_BYTES;
    for (Dim dim : outerDims(copy)) {
      stored |= dim.storedStride();
      local |= dim.localStride();
    }
    return new Family(
        copy.dims(),
        copy.stored().element(),
        copy.local().element(),
        Long.lowestOneBit(stored),
        Long.lowestOneBit(local));
  }

  private static List<Dim> outerDims(Copy copy) {
    return copy.dims().subList(0, copy.dims().size() - (copy.hasDenseRows() ? 1 : 0));
  }

  private static Units unitsOf(Copy copy) {
    Family family = familyOf(copy);
    int storedBytes = family.stored.sizeBytes();
    int localBytes = family.local.sizeBytes();
    long run = copy.hasDenseRows() ? copy.dims().getLast().size() : 1;
    long width;
    Dim row;
    if (copy.casts()) {
      boolean fits =
          run % WIDEST_CAST == 0
              && family.storedAlignment >= Math.min(WIDEST_CAST * storedBytes, WIDEST_BYTES)
              && family.localAlignment >= Math.min(WIDEST_CAST * localBytes, WIDEST_BYTES);
      width = fits ? WIDEST_CAST : 1;
      row = new Dim(run / width, width * storedBytes, width * localBytes);
    } else {
      long runBytes = run * storedBytes;
      width = Long.lowestOneBit(family.storedAlignment | family.localAlignment | runBytes);
      row = new Dim(runBytes / width, width, width);
    }
    var dims = new ArrayList<>(outerDims(copy));
    if (row.size() > 1 || dims.isEmpty()) {
      dims.add(row);
    }
    return new Units(width, dims);
  }

  private void describe(List<Copy> family, int at, int pairs, boolean reading) {
    Copy first = family.getFirst();
    Units units = unitsOf(first);
    int stored = reading ? 0 : 1;
    int local = 1 - stored;
    long count = 1;
    int d = 0;
    for (Dim dim : units.dims.reversed()) {
      count *= dim.size();
      words[at + 8 + d] = dim.size();
      words[at + 8 + (1 + stored) * MAX_RANK + d] = dim.storedStride();
      words[at + 8 + (1 + local) * MAX_RANK + d] = dim.localStride();
      d++;
    }
    words[at] = tiles;
    words[at + 1] = Math.ceilDiv(count, TILE_UNITS);
    words[at + 2] = pairs;
    words[at + 3] = count;
    words[at + 4] = units.width;
    if (first.casts()) {
      words[at + 5 + stored] = first.stored().element().floating().kind;
      words[at + 5 + local] = first.local().element().floating().kind;
    }
    words[at + 7] = units.dims.size();
    tiles += words[at + 1] * family.size();
  }

  long[] words() {
    return words;
  }

  int families() {
    return members.size();
  }

  long tiles() {
    return tiles;
  }
}
