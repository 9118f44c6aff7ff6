package io.torchstore.protocol.plan;

import java.lang.foreign.MemorySegment;

/**
 * Memory of this process. On a GPU, only the segment's address and size mean anything.
 *
 * @param device a CUDA ordinal, or {@link #HOST}
 */
public record Block(MemorySegment bytes, int device) {
  public static final int HOST = -1;

  public boolean onHost() {
    return device == HOST;
  }
}
