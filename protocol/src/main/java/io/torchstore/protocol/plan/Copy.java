package io.torchstore.protocol.plan;

import java.util.ArrayList;
import java.util.List;
import java.util.function.Consumer;

/**
 * One strided copy between a piece and a block, in either direction.
 *
 * @param dims outermost first, and at least one. Stored elements rise in this order.
 * @param stored starts at an offset in the piece until the copy is placed, and then at an address
 * @param local starts at an offset in {@code block}
 */
public record Copy(List<Dim> dims, End stored, End local, Block block) {
  /** One dimension, with its strides in bytes. */
  public record Dim(long size, long storedStride, long localStride) {}

  /** What one side holds, and where its first element is. */
  public record End(Element element, long start) {
    End shifted(long bytes) {
      return new End(element, start + bytes);
    }
  }

  /** Leaves the fewest dimensions that say the same. */
  public static Copy of(List<Dim> dims, End stored, End local, Block block) {
    return new Copy(merged(dims, stored.element, local.element), stored, local, block);
  }

  static List<Dim> merged(List<Dim> dims, Element stored, Element local) {
    var merged = new ArrayList<Dim>(dims.size());
    for (Dim dim : dims) {
      if (dim.size == 1) {
        continue;
      }
      boolean continues =
          !merged.isEmpty()
              && merged.getLast().storedStride == dim.size * dim.storedStride
              && merged.getLast().localStride == dim.size * dim.localStride;
      long outer = continues ? merged.removeLast().size : 1;
      merged.add(new Dim(outer * dim.size, dim.storedStride, dim.localStride));
    }
    return merged.isEmpty() ? List.of(new Dim(1, stored.sizeBytes(), local.sizeBytes())) : merged;
  }

  /** The size of the stored elements. */
  public long sizeBytes() {
    long bytes = stored.element.sizeBytes();
    for (Dim dim : dims) {
      bytes *= dim.size;
    }
    return bytes;
  }

  public boolean casts() {
    return !stored.element.equals(local.element);
  }

  /** Whether the innermost dimension is contiguous on both sides. */
  public boolean hasDenseRows() {
    Dim row = dims.getLast();
    return row.storedStride == stored.element.sizeBytes()
        && row.localStride == local.element.sizeBytes();
  }

  /** Whether it is one range of bytes on both sides. */
  public boolean isFlat() {
    return dims.size() == 1 && hasDenseRows() && !casts();
  }

  /** The bytes from the first stored element to the end of the last. */
  long storedReach() {
    long reach = stored.element.sizeBytes();
    for (Dim dim : dims) {
      reach += (dim.size - 1) * dim.storedStride;
    }
    return reach;
  }

  /** A range of the outermost dimension. */
  public Copy rows(long start, long stop) {
    Dim outer = dims.getFirst();
    var cut = new ArrayList<>(dims);
    cut.set(0, new Dim(stop - start, outer.storedStride, outer.localStride));
    return of(
        cut,
        stored.shifted(start * outer.storedStride),
        local.shifted(start * outer.localStride),
        block);
  }

  /** Shows the same copy in order, in cuts of at most so many bytes, or of one element. */
  public void cut(long mostBytes, Consumer<Copy> each) {
    long count = dims.getFirst().size;
    if (sizeBytes() <= mostBytes || count == 1) {
      each.accept(this);
      return;
    }
    long step = Math.max(1, mostBytes / (sizeBytes() / count));
    for (long row = 0; row < count; row += step) {
      rows(row, Math.min(row + step, count)).cut(mostBytes, each);
    }
  }

  /** The same copy, with its stored elements laid end to end at an address. */
  public Copy packedAt(long address) {
    return of(packed(true), new End(stored.element, address), local, block);
  }

  /** The copy between the same stored elements and a block that has them end to end. */
  public Copy packedIn(Block buffer, long offset) {
    return of(packed(false), stored, new End(stored.element, offset), buffer);
  }

  private List<Dim> packed(boolean storedSide) {
    var packed = new Dim[dims.size()];
    long stride = stored.element.sizeBytes();
    for (int d = packed.length - 1; d >= 0; d--) {
      Dim dim = dims.get(d);
      packed[d] =
          storedSide
              ? new Dim(dim.size, stride, dim.localStride)
              : new Dim(dim.size, dim.storedStride, stride);
      stride *= dim.size;
    }
    return List.of(packed);
  }
}
