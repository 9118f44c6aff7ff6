package io.torchstore.protocol.layout;

import io.torchstore.protocol.Limits;
import io.torchstore.protocol.StoreException;
import java.util.List;

/** The dtype and global shape of an entry. */
public record Form(String dtype, int elementBytes, List<Long> shape) {
  private static final String OBJECT = "object";
  private static final int MAX_ELEMENT_BYTES = 16;

  public Form {
    shape = List.copyOf(shape);
    Limits.check("the number of dimensions", shape.size(), Limits.TENSOR_RANK);
    Limits.check("the size of an element", elementBytes, MAX_ELEMENT_BYTES);
    if (dtype.equals(OBJECT) ? elementBytes != 0 || !shape.isEmpty() : elementBytes == 0) {
      throw StoreException.invalid(
          "%s cannot have shape %s and %d bytes an element".formatted(dtype, shape, elementBytes));
    }
    long bytes = elementBytes;
    for (long size : shape) {
      if (size < 0 || (size > 0 && bytes > Limits.PIECE_BYTES / size)) {
        throw StoreException.invalid(
            "the shape %s is negative or above the limit of 1 PiB".formatted(shape));
      }
      bytes *= Math.max(size, 1);
    }
  }

  public boolean isObject() {
    return dtype.equals(OBJECT);
  }

  public long elements() {
    return Box.product(shape);
  }

  @Override
  public String toString() {
    return isObject() ? "an object" : dtype + " " + shape;
  }
}
