package io.torchstore.transport.memory;

import java.lang.foreign.MemorySegment;
import java.util.function.Consumer;
import org.jspecify.annotations.Nullable;

/**
 * Turns runs of a piece into one stream of bytes, or back. A long run in host memory is handed over
 * in place. The others pass through a buffer, so that the stream sees few, large blocks.
 */
public final class Packing {
  private static final int IN_PLACE_BYTES = 64 << 10;

  /** A copy from a GPU or a file costs microseconds however short, so short runs share a window. */
  private static final int WINDOW_BYTES = 256 << 10;

  private final Spans piece;
  private final MemorySegment buffer;
  private final Consumer<MemorySegment> stream;
  private int position;
  private int limit;
  private @Nullable Staging window;
  private long windowStart;
  private long windowEnd;

  private Packing(Spans piece, MemorySegment buffer, Consumer<MemorySegment> stream) {
    this.piece = piece;
    this.buffer = buffer;
    this.stream = stream;
  }

  /** Shows {@code sink} the packed bytes, block by block. It must be done with each on return. */
  public static void read(
      Spans piece, Runs runs, MemorySegment buffer, Consumer<MemorySegment> sink) {
    var packing = new Packing(piece, buffer, sink);
    try {
      runs.visit((offset, _, size) -> packing.pack(offset, size));
      packing.flush();
    } finally {
      if (packing.window != null) {
        packing.window.close();
      }
    }
  }

  /** Has {@code source} fill block after block with the next packed bytes. */
  public static void write(
      Spans piece, Runs runs, MemorySegment buffer, Consumer<MemorySegment> source) {
    var packing = new Packing(piece, buffer, source);
    runs.visit((offset, packed, size) -> packing.unpack(offset, size, runs.sizeBytes() - packed));
  }

  private boolean goesInPlace(int sizeBytes) {
    return sizeBytes >= IN_PLACE_BYTES && piece.isMapped();
  }

  private void pack(long offset, int sizeBytes) {
    if (goesInPlace(sizeBytes)) {
      flush();
      piece.inPlace(offset, sizeBytes, stream);
      return;
    }
    for (int done = 0, size; done < sizeBytes; done += size) {
      size = (int) Math.min(sizeBytes - done, buffer.byteSize() - position);
      fetch(offset + done, size);
      position += size;
      if (position == buffer.byteSize()) {
        flush();
      }
    }
  }

  private void fetch(long offset, int size) {
    if (piece.isMapped() || size >= WINDOW_BYTES / 4) {
      piece.read(offset, buffer, position, size);
      return;
    }
    window = window == null ? Staging.borrowFor(piece) : window;
    if (offset < windowStart || offset + size > windowEnd) {
      windowStart = offset;
      windowEnd = Math.min(offset + WINDOW_BYTES, piece.sizeBytes());
      piece.read(offset, window.bytes(), 0, (int) (windowEnd - offset));
    }
    MemorySegment.copy(window.bytes(), offset - windowStart, buffer, position, size);
  }

  private void flush() {
    if (position > 0) {
      stream.accept(buffer.asSlice(0, position));
      position = 0;
    }
  }

  /** {@code unreadBytes} counts this run and all that follow. */
  private void unpack(long offset, int sizeBytes, int unreadBytes) {
    for (int done = 0, size; done < sizeBytes; done += size) {
      if (position == limit && goesInPlace(sizeBytes - done)) {
        piece.inPlace(offset + done, sizeBytes - done, stream);
        return;
      }
      if (position == limit) {
        position = 0;
        limit = (int) Math.min(buffer.byteSize(), unreadBytes - done);
        stream.accept(buffer.asSlice(0, limit));
      }
      size = Math.min(sizeBytes - done, limit - position);
      piece.write(offset + done, buffer, position, size);
      position += size;
    }
  }
}
