package io.torchstore.client;

import java.io.IOException;
import java.lang.foreign.MemorySegment;

/**
 * The caller's end of a streamed put or get. Several threads call it at once, roughly in the order
 * of the entries, and once for each byte. What it throws ends the put or get and reaches the
 * caller, an {@code IOException} as an {@code UncheckedIOException}.
 */
@FunctionalInterface
public interface ChunkHandler {
  /**
   * Fills all of a chunk for a put, or takes it for a get.
   *
   * @param offsetBytes where the chunk starts in the entry's elements, in row-major order
   * @param chunk at most 4 MiB, which only this thread may use, and only until this returns
   */
  void handle(String name, long offsetBytes, MemorySegment chunk) throws IOException;
}
