package io.torchstore.transport.linux;

import java.lang.foreign.Arena;
import java.nio.file.Path;

/** The kernel's cache of files. */
public final class PageCache {
  private PageCache() {}

  /**
   * Drops a flushed file's pages, so that the next read of it goes to the device. That read tells
   * why, if the file cannot be opened.
   */
  public static void drop(Path file) {
    try (var arena = Arena.ofConfined()) {
      Native.DROP_CACHED_PAGES.attempt(arena.allocateFrom(file.toString()).address());
    }
  }
}
