package io.torchstore.transport.grpc;

import io.torchstore.protocol.Limits;
import io.torchstore.protocol.StoreException;
import io.torchstore.wire.Regions;
import java.nio.ByteBuffer;
import java.util.List;

/** The contiguous runs that a client's regions select, checked before any is touched. */
final class Runs {
  interface Visitor {
    void run(long offset, ByteBuffer packed);
  }

  private final List<Regions> regions;
  private final int sizeBytes;

  Runs(List<Regions> regions, long pieceBytes) {
    this.regions = regions;
    long total = 0;
    try {
      for (Regions each : regions) {
        total = Math.addExact(total, checkedBytes(each, pieceBytes));
      }
    } catch (ArithmeticException overflow) {
      throw outOfBounds();
    }
    Limits.check("the size of a chunk", total, Limits.CHUNK_BYTES);
    sizeBytes = (int) total;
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

  int sizeBytes() {
    return sizeBytes;
  }

  /** Shows each run with its part of {@code packed}. */
  void visit(ByteBuffer packed, Visitor visitor) {
    for (Regions each : regions) {
      for (long offset : each.getOffsetsList()) {
        visit(each, 0, offset, packed, visitor);
      }
    }
  }

  private static void visit(
      Regions each, int dimension, long offset, ByteBuffer packed, Visitor visitor) {
    if (dimension == each.getCountsCount()) {
      int length = (int) each.getRunBytes();
      visitor.run(offset, packed.slice(packed.position(), length));
      packed.position(packed.position() + length);
      return;
    }
    for (long i = 0; i < each.getCounts(dimension); i++) {
      visit(each, dimension + 1, offset + i * each.getStrides(dimension), packed, visitor);
    }
  }
}
