package io.torchstore.transport.linux;

import java.io.UncheckedIOException;
import java.lang.foreign.Arena;
import java.lang.foreign.MemorySegment;

/** A mapped {@code memfd} whose size is sealed, so that no holder can cause another a SIGBUS. */
public final class MemoryFile implements AutoCloseable {
  private static final long HUGE_PAGE_BYTES = 2 << 20;
  private static final long CLOEXEC_AND_SEALABLE = 0x1 | 0x2;
  private static final long F_ADD_SEALS = 1033;
  private static final long SEAL_SEAL_SHRINK_GROW = 0x1 | 0x2 | 0x4;
  private static final long READ_ONLY_CLOEXEC = 0x80000;
  private static final long OWNER_READS = 0400;
  private static final long PROT_READ = 0x1;
  private static final long PROT_READ_WRITE = 0x1 | 0x2;
  private static final long MAP_SHARED_FIXED = 0x1 | 0x10;
  private static final long MAP_PRIVATE_ANONYMOUS = 0x2 | 0x20;
  private static final long MADV_POPULATE_WRITE = 23;
  private static final long MADV_COLLAPSE = 25;

  private final Arena lifetime = Arena.ofShared();
  private final int descriptor;
  private final MemorySegment bytes;

  public MemoryFile(String name, long sizeBytes) {
    descriptor =
        (int) Libc.MEMFD_CREATE.call(lifetime.allocateFrom(name).address(), CLOEXEC_AND_SEALABLE);
    try {
      Libc.FTRUNCATE.call(descriptor, sizeBytes);
      Libc.FCNTL.call(descriptor, F_ADD_SEALS, SEAL_SEAL_SHRINK_GROW);
      // Whoever has a read-only descriptor could otherwise open it anew to write, through /proc.
      Libc.FCHMOD.call(descriptor, OWNER_READS);
      bytes = mapOnHugePageBoundary(sizeBytes, PROT_READ_WRITE);
    } catch (UncheckedIOException failure) {
      close();
      throw failure;
    }
  }

  /** Maps a file that another process made. It takes over the descriptor, even if it fails. */
  public MemoryFile(int descriptor, long sizeBytes, boolean readOnly) {
    this.descriptor = descriptor;
    try {
      bytes = mapOnHugePageBoundary(sizeBytes, readOnly ? PROT_READ : PROT_READ_WRITE);
    } catch (UncheckedIOException failure) {
      close();
      throw failure;
    }
  }

  private MemorySegment mapOnHugePageBoundary(long sizeBytes, long protection) {
    long span = sizeBytes + HUGE_PAGE_BYTES;
    long reserved = Libc.MMAP.call(0, span, 0, MAP_PRIVATE_ANONYMOUS, -1, 0);
    long start = Math.ceilDiv(reserved, HUGE_PAGE_BYTES) * HUGE_PAGE_BYTES;
    MemorySegment segment =
        MemorySegment.ofAddress(start)
            .reinterpret(sizeBytes, lifetime, _ -> Libc.MUNMAP.call(reserved, span));
    Libc.MMAP.call(start, sizeBytes, protection, MAP_SHARED_FIXED, descriptor, 0);
    return segment;
  }

  public int descriptor() {
    return descriptor;
  }

  /** The caller owns it. */
  public int newReadOnlyDescriptor() {
    long path = lifetime.allocateFrom("/proc/self/fd/" + descriptor).address();
    return (int) Libc.OPEN.call(path, READ_ONLY_CLOEXEC);
  }

  public MemorySegment bytes() {
    return bytes;
  }

  /**
   * Backs a range with huge pages, which every process then maps and pins hundreds of times faster.
   * MADV_COLLAPSE works even where shared memory has transparent huge pages turned off, but only
   * where a page is present. Before Linux 6.1 it fails, and pages come on first touch.
   */
  public void useHugePages(long offset, long sizeBytes) {
    long start = bytes.address() + offset;
    for (long page = start; page + HUGE_PAGE_BYTES <= start + sizeBytes; page += HUGE_PAGE_BYTES) {
      Libc.MADVISE.attempt(page, 1, MADV_POPULATE_WRITE);
      Libc.MADVISE.attempt(page, HUGE_PAGE_BYTES, MADV_COLLAPSE);
    }
  }

  @Override
  public void close() {
    lifetime.close();
    Libc.CLOSE.call(descriptor);
  }
}
