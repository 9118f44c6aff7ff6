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

  /** A span of host memory, and its place in the whole. */
  private record Cursor(long start, long end, MemorySegment bytes) {}

  private final List<Span> spans;
  private final long sizeBytes;
  private final boolean onGpu;
  private final boolean isMapped;

  /** The span that was last used for a row. Any thread may replace it. */
  private Cursor cursor = new Cursor(0, 0, MemorySegment.NULL);

  public Spans(List<Span> spans) {
    this.spans = List.copyOf(spans);
    long sum = 0;
    for (Span span : this.spans) {
      sum += span.sizeBytes();
    }
    this.sizeBytes = sum;
    this.onGpu = !spans.isEmpty() && spans.getFirst().memory() instanceof GpuMemory;
    this.isMapped = spans.isEmpty() || spans.getFirst().memory() instanceof HostMemory;
  }

  public long sizeBytes() {
    return sizeBytes;
  }

  public boolean onGpu() {
    return onGpu;
  }

  /** Whether it is host memory, whose bytes can be used in place. */
  public boolean isMapped() {
    return isMapped;
  }

  /** Fills what remains of {@code target}, leaving its position as it was. */
  public void read(long offset, ByteBuffer target) {
    move(
        offset,
        target.remaining(),
        (memory, at, done, size) -> memory.read(at, target.slice(target.position() + done, size)));
  }

  /** Allocates nothing for a row that lies within one span of host memory, as nearly all do. */
  void read(long offset, MemorySegment target, int targetOffset, int sizeBytes) {
    Cursor at = cursorAt(offset);
    if (offset + sizeBytes <= at.end) {
      MemorySegment.copy(at.bytes, offset - at.start, target, targetOffset, sizeBytes);
    } else {
      read(offset, target.asSlice(targetOffset, sizeBytes).asByteBuffer());
    }
  }

  /** Stores what remains of {@code source}, leaving its position as it was. */
  public void write(long offset, ByteBuffer source) {
    move(
        offset,
        source.remaining(),
        (memory, at, done, size) -> memory.write(at, source.slice(source.position() + done, size)));
  }

  void write(long offset, MemorySegment source, int sourceOffset, int sizeBytes) {
    Cursor at = cursorAt(offset);
    if (offset + sizeBytes <= at.end) {
      MemorySegment.copy(source, sourceOffset, at.bytes, offset - at.start, sizeBytes);
    } else {
      write(offset, source.asSlice(sourceOffset, sizeBytes).asByteBuffer());
    }
  }

  /** Unless it is mapped, one that holds nothing. */
  private Cursor cursorAt(long offset) {
    Cursor at = cursor;
    if (!isMapped || (offset >= at.start && offset < at.end)) {
      return at;
    }
    long start = 0;
    for (Span span : spans) {
      if (offset < start + span.sizeBytes()) {
        MemorySegment arena = ((HostMemory) span.memory()).bytes();
        at =
            new Cursor(
                start, start + span.sizeBytes(), arena.asSlice(span.offset(), span.sizeBytes()));
        cursor = at;
        break;
      }
      start += span.sizeBytes();
    }
    return at;
  }

  /** Shows a range of host memory as it lies, span by span. */
  public void inPlace(long offset, int sizeBytes, Consumer<MemorySegment> each) {
    move(
        offset,
        sizeBytes,
        (memory, at, _, size) -> each.accept(((HostMemory) memory).bytes().asSlice(at, size)));
  }

  /** Copies a range to the same place in host memory. */
  public void copyTo(Spans host, long offset, int sizeBytes) {
    host.move(
        offset,
        sizeBytes,
        (memory, at, done, size) ->
            read(offset + done, ((HostMemory) memory).bytes().asSlice(at, size).asByteBuffer()));
  }

  /** Lets {@link #copyTo} run at full speed from a GPU. The first time, that takes a while. */
  public void pin(Spans host) {
    if (onGpu && spans.getFirst().memory() instanceof GpuMemory source) {
      host.spans.forEach(span -> ((HostMemory) span.memory()).pin(source.gpu()));
    }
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
