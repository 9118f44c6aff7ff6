package io.torchstore.volume.arena;

/** A run of whole pages in one arena, or a slot of one page. */
public record Extent(int arena, long offset, long sizeBytes) {
  long end() {
    return offset + sizeBytes;
  }
}
