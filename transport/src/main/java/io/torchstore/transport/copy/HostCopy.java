package io.torchstore.transport.copy;

import static java.lang.foreign.ValueLayout.JAVA_BYTE;
import static java.lang.foreign.ValueLayout.JAVA_DOUBLE_UNALIGNED;
import static java.lang.foreign.ValueLayout.JAVA_FLOAT_UNALIGNED;
import static java.lang.foreign.ValueLayout.JAVA_INT_UNALIGNED;
import static java.lang.foreign.ValueLayout.JAVA_LONG_UNALIGNED;
import static java.lang.foreign.ValueLayout.JAVA_SHORT_UNALIGNED;

import io.torchstore.protocol.plan.Copy;
import io.torchstore.protocol.plan.Copy.Dim;
import io.torchstore.protocol.plan.Element;
import java.lang.foreign.MemorySegment;

/** Runs one placed copy in host memory, on the calling thread. */
final class HostCopy {
  /** Whoever runs a copy keeps its stored side mapped. The local side is checked by its segment. */
  private static final MemorySegment ALL = MemorySegment.NULL.reinterpret(Long.MAX_VALUE);

  private static final int CAST_ELEMENTS = 1024;
  private static final short BFLOAT16_NAN = 0x7FC0;

  private record Side(MemorySegment bytes, Element element, long step) {}

  private final Copy copy;
  private final boolean reading;
  private final Side source;
  private final Side target;
  private final long rowElements;
  private final boolean denseRows;
  private final float[] floats;

  private HostCopy(Copy copy, boolean reading) {
    this.copy = copy;
    this.reading = reading;
    Dim row = copy.dims().getLast();
    var stored = new Side(ALL, copy.stored().element(), row.storedStride());
    var local = new Side(copy.block().bytes(), copy.local().element(), row.localStride());
    source = reading ? stored : local;
    target = reading ? local : stored;
    rowElements = row.size();
    denseRows = copy.hasDenseRows();
    floats = new float[copy.casts() ? (int) Math.min(rowElements, CAST_ELEMENTS) : 0];
  }

  static void run(Copy copy, boolean reading) {
    new HostCopy(copy, reading).visit(0, copy.stored().start(), copy.local().start());
  }

  private void visit(int dimension, long stored, long local) {
    if (dimension == copy.dims().size() - 1) {
      copyRow(reading ? stored : local, reading ? local : stored);
      return;
    }
    Dim dim = copy.dims().get(dimension);
    for (long i = 0; i < dim.size(); i++) {
      visit(dimension + 1, stored + i * dim.storedStride(), local + i * dim.localStride());
    }
  }

  private void copyRow(long from, long to) {
    if (floats.length > 0) {
      for (long done = 0; done < rowElements; done += floats.length) {
        int count = (int) Math.min(floats.length, rowElements - done);
        widen(from + done * source.step, count);
        narrow(to + done * target.step, count);
      }
    } else if (denseRows) {
      MemorySegment.copy(source.bytes, from, target.bytes, to, rowElements * source.step);
    } else {
      copyElements(from, to);
    }
  }

  private void copyElements(long from, long to) {
    MemorySegment in = source.bytes;
    MemorySegment out = target.bytes;
    int size = source.element.sizeBytes();
    for (long i = 0; i < rowElements; i++) {
      long here = from + i * source.step;
      long there = to + i * target.step;
      switch (size) {
        case 1 -> out.set(JAVA_BYTE, there, in.get(JAVA_BYTE, here));
        case 2 -> out.set(JAVA_SHORT_UNALIGNED, there, in.get(JAVA_SHORT_UNALIGNED, here));
        case 4 -> out.set(JAVA_INT_UNALIGNED, there, in.get(JAVA_INT_UNALIGNED, here));
        case 8 -> out.set(JAVA_LONG_UNALIGNED, there, in.get(JAVA_LONG_UNALIGNED, here));
        default -> MemorySegment.copy(in, here, out, there, size);
      }
    }
  }

  /** Every cast goes through float and rounds to nearest even, as PyTorch's do. */
  private void widen(long from, int count) {
    MemorySegment in = source.bytes;
    Element.Floating kind = source.element.floating();
    for (int i = 0; i < count; i++) {
      long at = from + i * source.step;
      floats[i] =
          switch (kind) {
            case FLOAT16 -> Float.float16ToFloat(in.get(JAVA_SHORT_UNALIGNED, at));
            case BFLOAT16 -> Float.intBitsToFloat(in.get(JAVA_SHORT_UNALIGNED, at) << 16);
            case FLOAT32 -> in.get(JAVA_FLOAT_UNALIGNED, at);
            case FLOAT64 -> (float) in.get(JAVA_DOUBLE_UNALIGNED, at);
            case NONE -> throw new IllegalArgumentException(source.element + " is not cast");
          };
    }
  }

  private void narrow(long to, int count) {
    MemorySegment out = target.bytes;
    Element.Floating kind = target.element.floating();
    for (int i = 0; i < count; i++) {
      long at = to + i * target.step;
      switch (kind) {
        case FLOAT16 -> out.set(JAVA_SHORT_UNALIGNED, at, Float.floatToFloat16(floats[i]));
        case BFLOAT16 -> out.set(JAVA_SHORT_UNALIGNED, at, toBfloat16(floats[i]));
        case FLOAT32 -> out.set(JAVA_FLOAT_UNALIGNED, at, floats[i]);
        case FLOAT64 -> out.set(JAVA_DOUBLE_UNALIGNED, at, floats[i]);
        case NONE -> throw new IllegalArgumentException(target.element + " is not cast");
      }
    }
  }

  private static short toBfloat16(float value) {
    int bits = Float.floatToRawIntBits(value);
    return Float.isNaN(value) ? BFLOAT16_NAN : (short) ((bits + 0x7FFF + ((bits >> 16) & 1)) >> 16);
  }
}
