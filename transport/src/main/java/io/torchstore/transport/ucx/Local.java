package io.torchstore.transport.ucx;

import java.lang.foreign.MemorySegment;
import org.jspecify.annotations.Nullable;

/**
 * A range of this process's memory.
 *
 * @param lasting covers it for as long as it is in use, if any does
 */
record Local(long address, long sizeBytes, boolean onGpu, @Nullable Registration lasting) {
  static Local of(MemorySegment bytes) {
    return new Local(bytes.address(), bytes.byteSize(), false, null);
  }

  Local slice(long offset, long sliceBytes) {
    return new Local(address + offset, sliceBytes, onGpu, lasting);
  }

  /** For host memory. */
  MemorySegment bytes() {
    return MemorySegment.ofAddress(address).reinterpret(sizeBytes);
  }
}
