package io.torchstore.transport.memory;

import java.lang.foreign.MemorySegment;
import java.nio.ByteBuffer;
import java.util.List;
import java.util.Objects;
import java.util.function.Consumer;

/** Ranges of several memories, read and written as one run of bytes. */
public final class Spans {
  /** One range. */
  public record Span(Memory memory, long offset, long sizeBytes) {}

  private interface Move {
    void run(Memory memory, long offset, int doneBytes, int sizeBytes);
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
    move(
        offset,
        target.remaining(),
        (memory, at, done, size) -> memory.read(at, target.slice(target.position() + done, size)));
  }

  /** Stores what remains of {@code source}, leaving its position as it was. */
  public void write(long offset, ByteBuffer source) {
    move(
        offset,
        source.remaining(),
        (memory, at, done, size) -> memory.write(at, source.slice(source.position() + done, size)));
  }

  /** Shows a range of host memory as it lies, span by span. */
  public void inPlace(long offset, int sizeBytes, Consumer<MemorySegment> each) {
    move(
        offset,
        sizeBytes,
        (memory, at, _, size) -> each.accept(((HostMemory) memory).bytes().asSlice(at, size)));
  }

  public List<Span> spans() {
    return spans;
  }

  private void move(long offset, int totalBytes, Move move) {
    long skip = Objects.checkFromIndexSize(offset, totalBytes, sizeBytes);
    for (int i = 0, done = 0; done < totalBytes; i++) {
      Span span = spans.get(i);
      if (skip < span.sizeBytes()) {
        int length = (int) Math.min(span.sizeBytes() - skip, totalBytes - done);
        move.run(span.memory(), span.offset() + skip, done, length);
        done += length;
      }
      skip = Math.max(0, skip - span.sizeBytes());
    }
  }
}
