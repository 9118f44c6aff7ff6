package io.torchstore.transport.memory;

import io.torchstore.transport.linux.MemoryFile;
import java.lang.foreign.MemorySegment;
import java.nio.ByteBuffer;
import java.util.stream.LongStream;

/** Host memory in an anonymous file, which the kernel frees when its last user exits. */
public final class HostMemory implements Memory {
  private static final long WARM_STEP_BYTES = 64 << 20;

  private final MemoryFile file;
  private final MemorySegment bytes;
  private boolean isPinned;

  public HostMemory(long sizeBytes) {
    file = new MemoryFile("torchstore-arena", sizeBytes);
    bytes = file.bytes();
  }

  public int descriptor() {
    return file.descriptor();
  }

  public int newReadOnlyDescriptor() {
    return file.newReadOnlyDescriptor();
  }

  public MemorySegment bytes() {
    return bytes;
  }

  @Override
  public long sizeBytes() {
    return bytes.byteSize();
  }

  @Override
  public void read(long offset, ByteBuffer target) {
    target.put(bytes.asSlice(offset, target.remaining()).asByteBuffer());
  }

  @Override
  public void write(long offset, ByteBuffer source) {
    bytes.asSlice(offset, source.remaining()).asByteBuffer().put(source);
  }

  @Override
  public void warm() {
    LongStream.range(0, Math.ceilDiv(sizeBytes(), WARM_STEP_BYTES))
        .parallel()
        .map(step -> step * WARM_STEP_BYTES)
        .forEach(start -> file.useHugePages(start, Math.min(WARM_STEP_BYTES, sizeBytes() - start)));
  }

  /** For as long as the process lasts. */
  synchronized void pin(Gpu gpu) {
    if (!isPinned) {
      gpu.device().pin(bytes);
      isPinned = true;
    }
  }

  @Override
  public void close() {
    file.close();
  }
}
