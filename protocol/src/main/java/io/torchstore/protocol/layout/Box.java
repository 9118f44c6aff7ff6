package io.torchstore.protocol.layout;

import java.util.List;

/** A block of a global tensor, in elements. */
public record Box(List<Long> offsets, List<Long> sizes) {
  public Box {
    offsets = List.copyOf(offsets);
    sizes = List.copyOf(sizes);
  }

  static long product(List<Long> sizes) {
    long product = 1;
    for (long size : sizes) {
      product *= size;
    }
    return product;
  }

  public long elements() {
    return product(sizes);
  }

  public long start(int dimension) {
    return offsets.get(dimension);
  }

  public long end(int dimension) {
    return offsets.get(dimension) + sizes.get(dimension);
  }

  /** Whether it is a block of such a tensor, and not empty. No sum here can overflow. */
  boolean fits(List<Long> shape) {
    if (offsets.size() != shape.size() || sizes.size() != shape.size()) {
      return false;
    }
    for (int d = 0; d < shape.size(); d++) {
      if (start(d) < 0 || sizes.get(d) <= 0 || sizes.get(d) > shape.get(d) - start(d)) {
        return false;
      }
    }
    return true;
  }

  public boolean overlaps(Box other) {
    for (int d = 0; d < offsets.size(); d++) {
      if (start(d) >= other.end(d) || other.start(d) >= end(d)) {
        return false;
      }
    }
    return true;
  }

  @Override
  public String toString() {
    return "the box of shape %s at %s".formatted(sizes, offsets);
  }
}
