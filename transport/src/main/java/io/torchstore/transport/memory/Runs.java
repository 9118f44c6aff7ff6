package io.torchstore.transport.memory;

import io.torchstore.protocol.Limits;
import io.torchstore.protocol.StoreException;
import io.torchstore.wire.Regions;
import java.util.List;

/** The contiguous runs that a client's regions select, checked before any is touched. */
public final class Runs {
  /** Is shown each run's offset in the piece, and its offset among the packed bytes. */
  public interface Visitor {
    void run(long offset, int packedOffset, int sizeBytes);
  }

  private final List<Regions> regions;
  private final int sizeBytes;

  public Runs(List<Regions> regions, long pieceBytes, int limitBytes) {
    this.regions = regions;
    long total = 0;
    try {
      for (Regions each : regions) {
        total = Math.addExact(total, checkedBytes(each, pieceBytes));
      }
    } catch (ArithmeticException overflow) {
      throw outOfBounds();
    }
    Limits.check("the size of a chunk", total, limitBytes);
    sizeBytes = (int) total;
  }

  /** One range of a piece. */
  public static Runs of(long offset, int sizeBytes) {
    var range = Regions.newBuilder().addOffsets(offset).setRunBytes(sizeBytes).build();
    return new Runs(sizeBytes == 0 ? List.of() : List.of(range), Long.MAX_VALUE, sizeBytes);
  }

  private static long checkedBytes(Regions each, long pieceBytes) {
    Limits.check("the number of dimensions", each.getCountsCount(), Limits.TENSOR_RANK);
    long bytes = each.getRunBytes();
    long reach = bytes;
    if (bytes <= 0 || each.getCountsCount() != each.getStridesCount()) {
      throw outOfBounds();
    }
    for (int d = 0; d < each.getCountsCount(); d++) {
      if (each.getCounts(d) <= 0 || each.getStrides(d) < 0) {
        throw outOfBounds();
      }
      bytes = Math.multiplyExact(bytes, each.getCounts(d));
      reach = Math.addExact(reach, Math.multiplyExact(each.getCounts(d) - 1, each.getStrides(d)));
    }
    for (long offset : each.getOffsetsList()) {
      if (offset < 0 || offset > pieceBytes - reach) {
        throw outOfBounds();
      }
    }
    return Math.multiplyExact(bytes, each.getOffsetsCount());
  }

  private static StoreException outOfBounds() {
    return StoreException.invalid("a region is empty or reaches outside its piece");
  }

  public List<Regions> regions() {
    return regions;
  }

  public int sizeBytes() {
    return sizeBytes;
  }

  public boolean isOne() {
    return regions.size() == 1 && regions.getFirst().getRunBytes() == sizeBytes;
  }

  /** Shows the runs in their packed order. */
  public void visit(Visitor visitor) {
    int packed = 0;
    for (Regions each : regions) {
      for (int i = 0; i < each.getOffsetsCount(); i++) {
        packed = visit(each, 0, each.getOffsets(i), packed, visitor);
      }
    }
  }

  private static int visit(Regions each, int dimension, long offset, int packed, Visitor visitor) {
    if (dimension == each.getCountsCount()) {
      visitor.run(offset, packed, (int) each.getRunBytes());
      return packed + (int) each.getRunBytes();
    }
    int next = packed;
    for (long i = 0; i < each.getCounts(dimension); i++) {
      next = visit(each, dimension + 1, offset + i * each.getStrides(dimension), next, visitor);
    }
    return next;
  }
}
