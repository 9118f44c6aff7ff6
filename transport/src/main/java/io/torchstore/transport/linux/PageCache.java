package io.torchstore.transport.linux;

import java.lang.foreign.Arena;
import java.nio.file.Path;

/** The kernel's cache of files. */
public final class PageCache {
  private static final long READ_ONLY_CLOEXEC = 0x80000;
  private static final long POSIX_FADV_DONTNEED = 4;

  private PageCache() {}

  /**
   * Drops a flushed file's pages, so that the next read of it goes to the device. That read tells
   * why, if the file cannot be opened.
   */
  public static void drop(Path file) {
    try (var arena = Arena.ofConfined()) {
      long name = arena.allocateFrom(file.toString()).address();
      long descriptor = Libc.OPEN.attempt(name, READ_ONLY_CLOEXEC);
      if (descriptor >= 0) {
        Libc.FADVISE64.attempt(descriptor, 0, 0, POSIX_FADV_DONTNEED);
        Libc.CLOSE.call(descriptor);
      }
    }
  }
}
