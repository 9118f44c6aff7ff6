package io.torchstore.client;

import static java.lang.foreign.ValueLayout.JAVA_BYTE;
import static java.lang.foreign.ValueLayout.JAVA_FLOAT;
import static java.lang.foreign.ValueLayout.JAVA_LONG;
import static org.assertj.core.api.Assertions.assertThat;
import static org.junit.jupiter.api.Assertions.assertThrows;

import io.torchstore.transport.cuda.Device;
import java.lang.foreign.Arena;
import java.lang.foreign.MemorySegment;
import java.util.Arrays;
import java.util.Queue;
import java.util.SplittableRandom;
import java.util.concurrent.ConcurrentLinkedQueue;
import org.junit.jupiter.api.function.Executable;

/** Makes a test's tensors, on the host or on the first GPU, and reads them by plain indexing. */
final class Tensors implements AutoCloseable {
  final Arena arena = Arena.ofShared();

  private final boolean onGpu;
  private final Queue<Long> allocations = new ConcurrentLinkedQueue<>();

  Tensors(boolean onGpu) {
    this.onGpu = onGpu;
  }

  static long[] at(long... numbers) {
    return numbers;
  }

  static TorchStoreException fails(TorchStoreException.Kind kind, Executable call) {
    TorchStoreException failure = assertThrows(TorchStoreException.class, call);
    assertThat(failure.kind()).as(failure.getMessage()).isEqualTo(kind);
    return failure;
  }

  private static long elements(long[] shape) {
    return Arrays.stream(shape).reduce(1, (a, b) -> a * b);
  }

  Tensor zeros(DType dtype, long... shape) {
    if (!onGpu) {
      return Tensor.allocate(arena, dtype, shape);
    }
    long sizeBytes = elements(shape) * dtype.sizeBytes();
    long address = Device.at(0).result("cuMemAlloc_v2", Math.max(sizeBytes, 1));
    allocations.add(address);
    return fill(Tensor.onDevice(0, address, sizeBytes, dtype, shape), 0);
  }

  /** Sets every byte from its first element to its last. */
  static Tensor fill(Tensor tensor, int value) {
    MemorySegment bytes = tensor.block().bytes();
    if (tensor.device().isEmpty()) {
      bytes.fill((byte) value);
    } else if (bytes.byteSize() > 0) {
      Device.at(0).call("cuMemsetD8_v2", bytes.address(), value, bytes.byteSize());
    }
    return tensor;
  }

  /** Inverts one bit of the byte at that offset from its first element. */
  static Tensor flip(Tensor tensor, long offsetBytes) {
    var one = tensor.block().bytes().asSlice(offsetBytes, 1);
    Tensor alone =
        tensor.device().isEmpty()
            ? Tensor.of(one, DType.UINT8, 1)
            : Tensor.onDevice(0, one.address(), 1, DType.UINT8, at(1));
    fill(alone, onlyByte(alone) ^ 1);
    return tensor;
  }

  /** Any bits, the same for each size. */
  Tensor random(DType dtype, long... shape) {
    Tensor host = Tensor.allocate(arena, dtype, shape);
    MemorySegment bytes = host.segment();
    var random = new SplittableRandom(bytes.byteSize());
    long whole = bytes.byteSize() / Long.BYTES;
    for (long i = 0; i < whole; i++) {
      bytes.setAtIndex(JAVA_LONG, i, random.nextLong());
    }
    for (long i = whole * Long.BYTES; i < bytes.byteSize(); i++) {
      bytes.set(JAVA_BYTE, i, (byte) random.nextInt(1, 256));
    }
    return placed(host);
  }

  Tensor floats(float... values) {
    return placed(Tensor.of(arena.allocateFrom(JAVA_FLOAT, values), DType.FLOAT32, values.length));
  }

  private Tensor placed(Tensor host) {
    if (!onGpu) {
      return host;
    }
    Tensor there = zeros(host.dtype(), host.shape());
    if (host.segment().byteSize() > 0) {
      Device.at(0)
          .call("cuMemcpyHtoD_v2", there.address(), host.address(), host.segment().byteSize());
    }
    return there;
  }

  /** Its memory from first element to last, or a copy of that on the host. */
  static MemorySegment bytes(Tensor tensor, Arena arena) {
    MemorySegment there = tensor.block().bytes();
    if (tensor.device().isEmpty() || there.byteSize() == 0) {
      return there;
    }
    MemorySegment here = arena.allocate(there.byteSize());
    Device.at(0).call("cuMemcpyDtoH_v2", here.address(), there.address(), there.byteSize());
    return here;
  }

  /** The bytes of its elements, in row-major order. */
  static byte[] packed(Tensor tensor) {
    long[] shape = tensor.shape();
    long[] strides = tensor.strides();
    int size = tensor.dtype().sizeBytes();
    byte[] packed = new byte[Math.toIntExact(elements(shape) * size)];
    try (var arena = Arena.ofConfined()) {
      MemorySegment bytes = bytes(tensor, arena);
      for (int element = 0; element < packed.length / size; element++) {
        long offset = 0;
        long rest = element;
        for (int d = shape.length - 1; d >= 0; d--) {
          offset += rest % shape[d] * strides[d];
          rest /= shape[d];
        }
        for (int b = 0; b < size; b++) {
          packed[element * size + b] = bytes.get(JAVA_BYTE, offset * size + b);
        }
      }
    }
    return packed;
  }

  /** Bit for bit, whatever their strides. */
  static void assertSame(Tensor actual, Tensor expected) {
    assertThat(actual.dtype()).isEqualTo(expected.dtype());
    assertThat(actual.shape()).isEqualTo(expected.shape());
    assertThat(Arrays.mismatch(packed(actual), packed(expected)))
        .as("the first byte that differs")
        .isEqualTo(-1);
  }

  /** For large dense tensors. */
  static void assertSameBytes(Tensor actual, Tensor expected) {
    try (var arena = Arena.ofConfined()) {
      assertThat(bytes(actual, arena).mismatch(bytes(expected, arena)))
          .as("the first byte that differs")
          .isEqualTo(-1);
    }
  }

  /** The value of every byte of a dense tensor, which must all be equal. */
  static int onlyByte(Tensor tensor) {
    try (var arena = Arena.ofConfined()) {
      MemorySegment bytes = bytes(tensor, arena);
      assertThat(bytes.asSlice(1).mismatch(bytes.asSlice(0, bytes.byteSize() - 1)))
          .as("the last of the bytes that are equal")
          .isEqualTo(-1);
      return Byte.toUnsignedInt(bytes.get(JAVA_BYTE, 0));
    }
  }

  static Tensor transposed(Tensor x) {
    return x.view(0, at(x.shape()[1], x.shape()[0]), at(x.strides()[1], x.strides()[0]));
  }

  /** One of {@code count} chunks of a dimension, cut as PyTorch cuts them. */
  static Tensor chunk(Tensor whole, int dimension, int index, int count) {
    long size = whole.shape()[dimension];
    long start = Math.min(Math.ceilDiv(size, count) * index, size);
    return whole.narrow(dimension, start, Math.min(Math.ceilDiv(size, count), size - start));
  }

  /** Says that {@code held} is that chunk of a tensor of this shape. */
  static Shard asChunk(Tensor held, long[] shape, int dimension, int index, int count) {
    long[] offsets = new long[shape.length];
    offsets[dimension] = Math.ceilDiv(shape[dimension], count) * index;
    return Shard.of(held, offsets, shape);
  }

  static Shard shard(Tensor whole, int dimension, int index, int count) {
    return asChunk(chunk(whole, dimension, index, count), whole.shape(), dimension, index, count);
  }

  @Override
  public void close() {
    allocations.forEach(address -> Device.at(0).call("cuMemFree_v2", address));
    arena.close();
  }
}
