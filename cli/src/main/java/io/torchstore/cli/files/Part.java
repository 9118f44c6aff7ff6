package io.torchstore.cli.files;

import io.torchstore.protocol.layout.Box;
import java.io.IOException;
import java.lang.foreign.MemorySegment;
import java.util.List;

/** A file's tensor, as a box of the model's tensor of that name. Most are all of it. */
record Part(InputFile file, FileTensor tensor, Box box) {
  /** Fills what it has of a chunk that starts at that byte of the whole, which has that shape. */
  void read(List<Long> shape, long offsetBytes, MemorySegment chunk) throws IOException {
    // A run is contiguous in the file and in the whole: it spans the last dimensions.
    int outer = shape.size();
    long runBytes = tensor.type().dtype.sizeBytes();
    while (outer > 0) {
      runBytes *= box.sizes().get(--outer);
      if (!box.sizes().get(outer).equals(shape.get(outer))) {
        break;
      }
    }
    long runs = tensor.sizeBytes() / runBytes;
    long first = 0;
    for (long past = runs; first < past; ) {
      long middle = (first + past) >>> 1;
      if (startOf(middle, outer, shape) + runBytes <= offsetBytes) {
        first = middle + 1;
      } else {
        past = middle;
      }
    }
    for (long run = first; run < runs; run++) {
      long start = startOf(run, outer, shape) - offsetBytes;
      long from = Math.max(start, 0);
      long to = Math.min(start + runBytes, chunk.byteSize());
      if (from >= to) {
        break;
      }
      file.read(
          chunk.asSlice(from, to - from).asByteBuffer(),
          tensor.begin() + run * runBytes + from - start);
    }
  }

  /** The byte of the whole at which a run starts. Runs are counted over the outer dimensions. */
  private long startOf(long run, int outer, List<Long> shape) {
    long start = 0;
    long strideBytes = tensor.type().dtype.sizeBytes();
    long rest = run;
    for (int d = shape.size() - 1; d >= 0; d--) {
      long extent = d < outer ? box.sizes().get(d) : 1;
      start += (box.start(d) + rest % extent) * strideBytes;
      rest /= extent;
      strideBytes *= shape.get(d);
    }
    return start;
  }
}
