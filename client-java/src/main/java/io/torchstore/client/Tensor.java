package io.torchstore.client;

import static io.torchstore.client.TorchStoreException.invalid;

import com.google.common.primitives.Longs;
import io.torchstore.protocol.plan.Block;
import java.lang.foreign.MemorySegment;
import java.lang.foreign.SegmentAllocator;
import java.util.Arrays;
import java.util.List;
import java.util.OptionalInt;

/**
 * A dtype, a shape and strides over memory on the host or on a GPU. It is immutable, and does not
 * own the memory, which must outlive every call that is given it. Elements are little-endian.
 */
public final class Tensor implements Value {
  private static final int ALIGNMENT_BYTES = 64;

  /** From the first element to the end of the last. */
  private final Block block;

  private final DType dtype;
  private final List<Long> shape;
  private final long[] strides;

  private Tensor(Block memory, long offset, DType dtype, List<Long> shape, long[] strides) {
    this.dtype = dtype;
    this.shape = shape;
    this.strides = strides;
    if (strides.length != shape.size()
        || offset < 0
        || Arrays.stream(strides).anyMatch(s -> s < 0)) {
      throw invalid(
          "the shape %s needs an offset and %d strides, none negative, not %d and %s"
              .formatted(shape, shape.size(), offset, Arrays.toString(strides)));
    }
    long reach = reachElements();
    long room = memory.bytes().byteSize() / dtype.sizeBytes();
    if (reach > 0 && reach > room - offset) {
      throw invalid(
          "%s %s with strides %s at element %d reaches beyond its %d bytes of memory"
              .formatted(
                  dtype, shape, Arrays.toString(strides), offset, memory.bytes().byteSize()));
    }
    long start = reach == 0 ? 0 : offset * dtype.sizeBytes();
    block = new Block(memory.bytes().asSlice(start, reach * dtype.sizeBytes()), memory.device());
  }

  private long reachElements() {
    if (shape.contains(0L)) {
      return 0;
    }
    try {
      long reach = 1;
      for (int d = 0; d < strides.length; d++) {
        reach = Math.addExact(reach, Math.multiplyExact(shape.get(d) - 1, strides[d]));
      }
      return reach;
    } catch (ArithmeticException overflow) {
      return Long.MAX_VALUE;
    }
  }

  private static Tensor dense(Block memory, DType dtype, long[] shape) {
    List<Long> sizes = Checks.shape(dtype, shape);
    long[] strides = new long[sizes.size()];
    long stride = 1;
    for (int d = strides.length - 1; d >= 0; d--) {
      strides[d] = stride;
      stride *= Math.max(sizes.get(d), 1);
    }
    return new Tensor(memory, 0, dtype, sizes, strides);
  }

  /** A row-major tensor at the start of a native segment. Its arena may be a confined one. */
  public static Tensor of(MemorySegment memory, DType dtype, long... shape) {
    if (!memory.isNative()) {
      throw invalid("a tensor cannot lie on the Java heap: take its memory from an Arena");
    }
    return dense(new Block(memory, Block.HOST), dtype, shape);
  }

  /** A row-major tensor in new host memory, which an {@code Arena} fills with zeros. */
  public static Tensor allocate(SegmentAllocator allocator, DType dtype, long... shape) {
    long sizeBytes = Checks.shape(dtype, shape).stream().reduce(1L, (a, b) -> a * b);
    return of(allocator.allocate(sizeBytes * dtype.sizeBytes(), ALIGNMENT_BYTES), dtype, shape);
  }

  /**
   * A row-major tensor at a device pointer.
   *
   * @param device CUDA's ordinal for the GPU
   * @param address valid in that GPU's primary context, and a multiple of the element's size
   * @param sizeBytes how much memory there is at the address
   */
  public static Tensor onDevice(
      int device, long address, long sizeBytes, DType dtype, long[] shape) {
    if (device < 0
        || address < 0
        || sizeBytes < 0
        || sizeBytes > Long.MAX_VALUE - address
        || address % dtype.sizeBytes() != 0) {
      throw invalid(
          "%d bytes at 0x%x on GPU %d cannot hold %s".formatted(sizeBytes, address, device, dtype));
    }
    MemorySegment range = MemorySegment.ofAddress(address).reinterpret(sizeBytes);
    return dense(new Block(range, device), dtype, shape);
  }

  /**
   * The same memory in another arrangement, as by PyTorch's {@code as_strided}. It must stay
   * between this tensor's first and last element.
   *
   * @param offset in elements, from this tensor's first
   * @param strides in elements
   */
  public Tensor view(long offset, long[] shape, long[] strides) {
    return new Tensor(block, offset, dtype, Checks.shape(dtype, shape), strides.clone());
  }

  /** A view of {@code length} indices of one dimension, from {@code start}. */
  public Tensor narrow(int dimension, long start, long length) {
    if (dimension < 0
        || dimension >= shape.size()
        || start < 0
        || length < 0
        || length > shape.get(dimension) - start) {
      throw invalid(
          "%d indices from %d in dimension %d are out of bounds of %s"
              .formatted(length, start, dimension, shape));
    }
    long[] narrowed = shape();
    narrowed[dimension] = length;
    boolean empty = length == 0 || shape.contains(0L);
    return view(empty ? 0 : start * strides[dimension], narrowed, strides);
  }

  @Override
  public DType dtype() {
    return dtype;
  }

  public long[] shape() {
    return Longs.toArray(shape);
  }

  /** The same as {@link #shape}. */
  @Override
  public long[] globalShape() {
    return shape();
  }

  /** In elements. */
  public long[] strides() {
    return strides.clone();
  }

  /** CUDA's ordinal for its GPU, or nothing on the host. */
  public OptionalInt device() {
    return block.onHost() ? OptionalInt.empty() : OptionalInt.of(block.device());
  }

  /** That of its first element. */
  public long address() {
    return block.bytes().address();
  }

  /** The memory of a host tensor, from its first element to the end of its last. */
  public MemorySegment segment() {
    if (!block.onHost()) {
      throw invalid("the tensor is on a GPU, so it has an address and no segment");
    }
    return block.bytes();
  }

  Block block() {
    return block;
  }

  @Override
  public String toString() {
    return "%s %s on %s"
        .formatted(dtype, shape, block.onHost() ? "the host" : "GPU " + block.device());
  }
}
