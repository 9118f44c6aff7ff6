package io.torchstore.client;

import static java.util.Objects.requireNonNull;
import static java.util.stream.Collectors.groupingBy;
import static java.util.stream.Collectors.mapping;
import static java.util.stream.Collectors.toList;

import com.google.common.primitives.Longs;
import io.torchstore.protocol.layout.Box;
import io.torchstore.protocol.layout.Form;
import io.torchstore.protocol.plan.Block;
import io.torchstore.protocol.plan.Element;
import io.torchstore.protocol.plan.Part;
import io.torchstore.transport.copy.Copier;
import java.io.IOException;
import java.io.UncheckedIOException;
import java.lang.foreign.MemorySegment;
import java.util.Collections;
import java.util.LinkedHashMap;
import java.util.List;
import java.util.Map;
import java.util.function.Consumer;

/** Passes whole tensors through a few small buffers. Owns how far it has got. */
final class Chunks {
  private static final int BYTES = Copier.BUFFER_BYTES;
  private static final int ALIGNMENT_BYTES = 64;

  /** Each waits for a disk or a volume much of the time. */
  private static final int THREADS = Math.clamp(Runtime.getRuntime().availableProcessors(), 4, 8);

  record Chunk(String name, long offsetBytes, Part part) {
    /** Hands over the memory for its bytes from {@code start} on. */
    void show(ChunkHandler handler, long start, MemorySegment bytes) {
      try {
        handler.handle(name, offsetBytes + start, bytes);
      } catch (IOException failure) {
        throw new UncheckedIOException(failure);
      }
    }
  }

  /** What one buffer holds at a time. */
  static final class Batch {
    private final Map<Block, Chunk> chunks = new LinkedHashMap<>();
    private boolean shown;

    Map<String, List<Part>> parts() {
      return chunks.values().stream()
          .collect(groupingBy(Chunk::name, LinkedHashMap::new, mapping(Chunk::part, toList())));
    }

    Chunk chunkIn(Block block) {
      return requireNonNull(chunks.get(block));
    }

    /** Only the first call does anything. */
    void showTo(ChunkHandler handler) {
      if (!shown) {
        chunks.forEach((block, chunk) -> chunk.show(handler, 0, block.bytes()));
      }
      shown = true;
    }
  }

  private final List<Map.Entry<String, Form>> tensors;
  private int index;
  private long offsetBytes;

  Chunks(Map<String, Form> forms) {
    tensors =
        forms.entrySet().stream()
            .filter(each -> !each.getValue().isObject() && each.getValue().elements() > 0)
            .toList();
  }

  void forEach(Connection connection, Call call, Consumer<Batch> move) {
    Runnable work = () -> connection.copier.staged(buffer -> drain(buffer.bytes(), call, move));
    connection.workers.runAll(Collections.nCopies(THREADS, work), call);
  }

  private void drain(MemorySegment buffer, Call call, Consumer<Batch> move) {
    try {
      for (Batch batch = next(buffer); !batch.chunks.isEmpty(); batch = next(buffer)) {
        call.check();
        move.accept(batch);
      }
    } finally {
      stop();
    }
  }

  private synchronized void stop() {
    index = tensors.size();
  }

  private synchronized Batch next(MemorySegment buffer) {
    var batch = new Batch();
    for (long used = 0; used < BYTES && index < tensors.size(); ) {
      Form form = tensors.get(index).getValue();
      Part part = partAt(form, offsetBytes, buffer.asSlice(used, BYTES - used));
      long sizeBytes = part.block().bytes().byteSize();
      boolean ends = offsetBytes + sizeBytes == form.elements() * form.elementBytes();
      if (!ends && used > 0) {
        break; // Cuts stay few and alike.
      }
      batch.chunks.put(part.block(), new Chunk(tensors.get(index).getKey(), offsetBytes, part));
      index += ends ? 1 : 0;
      offsetBytes = ends ? 0 : offsetBytes + sizeBytes;
      used += Math.ceilDiv(sizeBytes, ALIGNMENT_BYTES) * ALIGNMENT_BYTES;
    }
    return batch;
  }

  /** The largest box that starts at that byte, is one run of the tensor, and fits the room. */
  private static Part partAt(Form form, long offsetBytes, MemorySegment room) {
    int rank = form.shape().size();
    long[] offsets = new long[rank];
    long[] sizes = new long[rank];
    long[] strides = new long[rank];
    long stride = form.elementBytes();
    long sizeBytes = stride;
    for (int d = rank - 1; d >= 0; d--) {
      long size = form.shape().get(d);
      strides[d] = stride;
      offsets[d] = offsetBytes / stride % size;
      boolean spansInner = sizeBytes == stride;
      sizes[d] = spansInner ? Math.min(size - offsets[d], room.byteSize() / stride) : 1;
      sizeBytes *= sizes[d];
      stride *= size;
    }
    return new Part(
        new Box(Longs.asList(offsets), Longs.asList(sizes)),
        Element.of(form),
        Longs.asList(strides),
        new Block(room.asSlice(0, sizeBytes), Block.HOST));
  }
}
