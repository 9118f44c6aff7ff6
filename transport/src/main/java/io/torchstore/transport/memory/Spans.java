package io.torchstore.transport.memory;

import java.nio.ByteBuffer;
import java.util.List;
import java.util.Objects;

/** Ranges of several memories, read and written as one run of bytes. */
public final class Spans {
  /** One range. */
  public record Span(Memory memory, long offset, long sizeBytes) {}

  private interface Move {
    void run(Memory memory, long offset, ByteBuffer buffer);
  }

  private final List<Span> spans;
  private final long sizeBytes;

  public Spans(List<Span> spans) {
    this.spans = List.copyOf(spans);
    this.sizeBytes = spans.stream().mapToLong(Span::sizeBytes).sum();
  }

  public long sizeBytes() {
    return sizeBytes;
  }

  public boolean onGpu() {
    return !spans.isEmpty() && spans.getFirst().memory() instanceof GpuMemory;
  }

  /** Fills what remains of {@code target}, leaving its position as it was. */
  public void read(long offset, ByteBuffer target) {
    move(offset, target, Memory::read);
  }

  /** Stores what remains of {@code source}, leaving its position as it was. */
  public void write(long offset, ByteBuffer source) {
    move(offset, source, Memory::write);
  }

  private void move(long offset, ByteBuffer buffer, Move move) {
    long skip = Objects.checkFromIndexSize(offset, buffer.remaining(), sizeBytes);
    int position = buffer.position();
    for (int i = 0; position < buffer.limit(); i++) {
      Span span = spans.get(i);
      if (skip < span.sizeBytes()) {
        int length = (int) Math.min(span.sizeBytes() - skip, buffer.limit() - position);
        move.run(span.memory(), span.offset() + skip, buffer.slice(position, length));
        position += length;
      }
      skip = Math.max(0, skip - span.sizeBytes());
    }
  }
}
