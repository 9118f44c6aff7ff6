package io.torchstore.transport.linux;

import java.io.UncheckedIOException;
import java.lang.foreign.Arena;
import java.lang.foreign.MemorySegment;

/** A mapped {@code memfd} whose size is sealed, so that no holder can cause another a SIGBUS. */
public final class MemoryFile implements AutoCloseable {
  private static final long HUGE_PAGE_BYTES = 2 << 20;

  private final Arena lifetime = Arena.ofShared();
  private final int descriptor;
  private final MemorySegment bytes;

  public MemoryFile(String name, long sizeBytes) {
    this(create(name, sizeBytes), sizeBytes, /* readOnly= */ false);
  }

  private static int create(String name, long sizeBytes) {
    try (var arena = Arena.ofConfined()) {
      return (int) Native.MEMORY_FILE.call(arena.allocateFrom(name).address(), sizeBytes);
    }
  }

  /** Maps a file that any process made. It takes over the descriptor, even if it fails. */
  public MemoryFile(int descriptor, long sizeBytes, boolean readOnly) {
    this.descriptor = descriptor;
    try {
      bytes = mapOnHugePageBoundary(sizeBytes, readOnly);
    } catch (UncheckedIOException failure) {
      close();
      throw failure;
    }
  }

  private MemorySegment mapOnHugePageBoundary(long sizeBytes, boolean readOnly) {
    long span = sizeBytes + HUGE_PAGE_BYTES;
    long reserved = Native.RESERVE.call(span);
    long start = Math.ceilDiv(reserved, HUGE_PAGE_BYTES) * HUGE_PAGE_BYTES;
    MemorySegment segment =
        MemorySegment.ofAddress(start)
            .reinterpret(sizeBytes, lifetime, _ -> Native.UNMAP.call(reserved, span));
    Native.MAP.call(start, sizeBytes, descriptor, 0, 1, readOnly ? 0 : 1);
    return segment;
  }

  public int descriptor() {
    return descriptor;
  }

  /** The caller owns it. */
  public int newReadOnlyDescriptor() {
    return (int) Native.OPEN_READ_ONLY.call(descriptor);
  }

  public MemorySegment bytes() {
    return bytes;
  }

  /** Backs a range with huge pages, which every process then maps and pins far faster. */
  public void useHugePages(long offset, long sizeBytes) {
    Native.USE_HUGE_PAGES.call(bytes.address() + offset, sizeBytes);
  }

  @Override
  public void close() {
    lifetime.close();
    Native.CLOSE.call(descriptor);
  }
}
