package io.torchstore.client;

import static java.lang.foreign.ValueLayout.JAVA_BYTE;
import static java.lang.foreign.ValueLayout.JAVA_LONG_UNALIGNED;

import io.torchstore.protocol.plan.Block;
import io.torchstore.protocol.plan.Copy;
import io.torchstore.protocol.plan.Copy.Dim;
import io.torchstore.protocol.plan.Copy.End;
import io.torchstore.protocol.plan.Element;
import io.torchstore.protocol.plan.StridedCopies;
import io.torchstore.transport.copy.Copier;
import java.lang.foreign.MemorySegment;
import java.util.ArrayList;
import java.util.Arrays;
import java.util.Comparator;
import java.util.List;
import java.util.Optional;

/**
 * Tells whether a put's tensors have changed since it began. Owns a hash of a few samples of each,
 * since reading all of them twice would take longer than the put.
 */
final class SourceGuard {
  private static final int TENSOR_TO_SAMPLE = 1024;
  private static final int LEAST_SAMPLE_BYTES = 32;
  private static final int MOST_SAMPLE_BYTES = 256;
  private static final long BYTES_FOR_A_SAMPLE = 1 << 20;
  private static final int LEAST_SAMPLES = 2;
  private static final int MOST_SAMPLES = 64;
  private static final long ODD = 0x9E3779B97F4A7C15L;

  /** Runs of adjacent elements, the first of which is at the start of a tensor. */
  private record Samples(long count, long strideBytes, long runBytes) {
    long hashIn(MemorySegment bytes) {
      long hash = 0;
      for (long run = 0; run < count; run++) {
        long at = run * strideBytes;
        long end = at + runBytes;
        while (at < end) {
          boolean isWord = end - at >= Long.BYTES;
          long next = isWord ? bytes.get(JAVA_LONG_UNALIGNED, at) : bytes.get(JAVA_BYTE, at);
          hash = Long.rotateLeft((hash + next) * ODD, Integer.SIZE);
          at += isWord ? Long.BYTES : 1;
        }
      }
      return hash;
    }
  }

  private final List<Copy> copies;
  private final Copier copier;
  private final long[] before;

  /** Each copy is of one whole tensor. */
  SourceGuard(List<Copy> copies, Copier copier) {
    this.copies = copies;
    this.copier = copier;
    before = hashes();
  }

  /** The memory of the first tensor whose samples differ now. */
  Optional<Block> changed() {
    int first = Arrays.mismatch(before, hashes());
    return first < 0 ? Optional.empty() : Optional.of(copies.get(first).block());
  }

  private long[] hashes() {
    long[] hashes = new long[copies.size()];
    var onGpus = new ArrayList<Copy>();
    for (int i = 0; i < hashes.length; i++) {
      Copy copy = copies.get(i);
      if (copy.block().onHost()) {
        hashes[i] = samplesOf(copy).hashIn(copy.block().bytes());
      } else {
        onGpus.add(gathering(samplesOf(copy), copy, i));
      }
    }
    for (List<Copy> batch : StridedCopies.batches(onGpus, Copier.BUFFER_BYTES)) {
      copier.show(
          batch,
          (copy, runs) ->
              hashes[(int) copy.stored().start()] =
                  new Samples(1, 0, runs.byteSize()).hashIn(runs));
    }
    return hashes;
  }

  /** Evenly spaced along the diagonal from the first element to the last. */
  private static Samples samplesOf(Copy copy) {
    List<Dim> dims = copy.dims().size() == 1 ? copy.dims() : inMemoryOrder(copy);
    int elementBytes = copy.local().element().sizeBytes();
    Dim row = dims.getLast();
    long sizeBytes = copy.sizeBytes();
    int runBytes = Math.clamp(sizeBytes / TENSOR_TO_SAMPLE, LEAST_SAMPLE_BYTES, MOST_SAMPLE_BYTES);
    long run =
        row.localStride() == elementBytes ? Math.clamp(runBytes / elementBytes, 1, row.size()) : 1;
    long wanted = Math.clamp(sizeBytes / BYTES_FOR_A_SAMPLE, LEAST_SAMPLES, MOST_SAMPLES);
    long count = Math.min(wanted, dims.size() == 1 ? row.size() - run + 1 : dims.getFirst().size());
    long gaps = Math.max(count - 1, 1);
    long strideBytes = (row.size() - run) / gaps * row.localStride();
    for (int d = 0; d < dims.size() - 1; d++) {
      strideBytes += (dims.get(d).size() - 1) / gaps * dims.get(d).localStride();
    }
    return new Samples(count, strideBytes, run * elementBytes);
  }

  /** In which a transposed tensor is one row. */
  private static List<Dim> inMemoryOrder(Copy copy) {
    List<Dim> dims =
        copy.dims().stream()
            .filter(dim -> dim.localStride() > 0)
            .map(dim -> new Dim(dim.size(), dim.localStride(), dim.localStride()))
            .sorted(Comparator.comparingLong(Dim::localStride).reversed())
            .toList();
    return Copy.of(dims, copy.local(), copy.local(), copy.block()).dims();
  }

  /** The copy of a tensor's samples, which has the tensor's index as its place. */
  private static Copy gathering(Samples samples, Copy tensor, int index) {
    Element element = tensor.local().element();
    int size = element.sizeBytes();
    var runs = new Dim(samples.count, samples.runBytes, samples.strideBytes);
    var run = new Dim(samples.runBytes / size, size, size);
    return Copy.of(List.of(runs, run), new End(element, index), tensor.local(), tensor.block());
  }
}
