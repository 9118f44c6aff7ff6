package io.torchstore.cli.files;

import java.util.List;

/**
 * A tensor in a safetensors file.
 *
 * @param shape PyTorch's
 * @param begin where its bytes start, counted from the end of the header
 */
record FileTensor(String name, FileType type, List<Long> shape, long begin) {
  /** Throws an ArithmeticException if that overflows. */
  long sizeBytes() {
    return shape.stream().reduce((long) type.dtype.sizeBytes(), Math::multiplyExact);
  }

  long end() {
    return Math.addExact(begin, sizeBytes());
  }

  FileTensor at(long newBegin) {
    return new FileTensor(name, type, shape, newBegin);
  }
}
