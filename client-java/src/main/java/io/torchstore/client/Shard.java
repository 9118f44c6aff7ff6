package io.torchstore.client;

import static io.torchstore.client.TorchStoreException.invalid;

import com.google.common.primitives.Longs;
import io.torchstore.protocol.layout.Box;
import java.util.ArrayList;
import java.util.List;
import java.util.stream.IntStream;

/**
 * One or more boxes of a global tensor, for a put or for a get. It is immutable. Where several
 * writers claim the same box, one stores it and their values must agree.
 */
public final class Shard implements Value {
  record Held(Tensor tensor, Box box) {}

  private final DType dtype;
  private final List<Long> globalShape;
  private final List<Held> boxes;

  private Shard(DType dtype, List<Long> globalShape, List<Held> boxes) {
    this.dtype = dtype;
    this.globalShape = globalShape;
    this.boxes = boxes;
  }

  /** The box that starts at {@code offsets} and has the tensor's shape. It may be empty. */
  public static Shard of(Tensor tensor, long[] offsets, long[] globalShape) {
    return new Shard(tensor.dtype(), Checks.shape(tensor.dtype(), globalShape), List.of())
        .and(tensor, offsets);
  }

  /** A shard with one more box, as for the parts of an interleaved QKV weight. */
  public Shard and(Tensor tensor, long[] offsets) {
    if (!tensor.dtype().equals(dtype)) {
      throw invalid("a shard of %s cannot have a box of %s".formatted(dtype, tensor.dtype()));
    }
    var box = new Box(Longs.asList(offsets), Longs.asList(tensor.shape()));
    if (!fits(box)) {
      throw invalid("%s is out of bounds of %s".formatted(box, globalShape));
    }
    var more = new ArrayList<>(boxes);
    if (box.elements() > 0) {
      more.add(new Held(tensor, box));
    }
    return new Shard(dtype, globalShape, more);
  }

  /** An uneven split may leave an empty box that starts beyond the end. */
  private boolean fits(Box box) {
    return box.offsets().size() == globalShape.size()
        && box.sizes().size() == globalShape.size()
        && IntStream.range(0, globalShape.size())
            .allMatch(d -> {
              long size = box.sizes().get(d);
              return box.start(d) >= 0 && (size == 0 || size <= globalShape.get(d) - box.start(d));
            });
  }

  @Override
  public DType dtype() {
    return dtype;
  }

  @Override
  public long[] globalShape() {
    return Longs.toArray(globalShape);
  }

  /** The boxes of any value, without the empty ones. */
  static List<Held> boxesOf(Value value) {
    return switch (value) {
      case Shard shard -> shard.boxes;
      case Tensor whole -> {
        long[] shape = whole.shape();
        var box = new Box(Longs.asList(new long[shape.length]), Longs.asList(shape));
        yield box.elements() > 0 ? List.of(new Held(whole, box)) : List.of();
      }
    };
  }

  @Override
  public String toString() {
    return "%s of %s %s".formatted(boxes.stream().map(Held::box).toList(), dtype, globalShape);
  }
}
