package io.torchstore.transport.copy;

import static java.util.stream.Collectors.groupingBy;

import com.google.protobuf.ByteString;
import io.torchstore.protocol.plan.Block;
import io.torchstore.protocol.plan.Copy;
import io.torchstore.protocol.plan.StridedCopies;
import io.torchstore.transport.cuda.Device;
import java.lang.foreign.Arena;
import java.lang.foreign.MemorySegment;
import java.util.ArrayList;
import java.util.List;
import java.util.Map;
import java.util.Queue;
import java.util.concurrent.ArrayBlockingQueue;
import java.util.function.BiConsumer;
import java.util.function.Consumer;

/** Runs placed copies, and lends buffers to those that cannot go straight to their tensors. */
public final class Copier implements AutoCloseable {
  public static final int BUFFER_BYTES = 4 << 20;

  private static final int MOST_IDLE_BUFFERS = 16;
  private static final int PAGE_BYTES = 4096;

  private static final class Buffer implements AutoCloseable {
    private final Arena lifetime = Arena.ofShared();
    private final Pinnable memory = new Pinnable(lifetime.allocate(BUFFER_BYTES, PAGE_BYTES));

    @Override
    public void close() {
      memory.unpin();
      lifetime.close();
    }
  }

  private final Queue<Buffer> idle = new ArrayBlockingQueue<>(MOST_IDLE_BUFFERS);

  public static Map<Integer, List<Copy>> byDevice(List<Copy> copies) {
    return copies.stream().collect(groupingBy(copy -> copy.block().device()));
  }

  /** Runs copies whose stored side is in host memory, which is pinned if a GPU takes part. */
  public static void runWithHost(List<Copy> placed, boolean reading) {
    byDevice(placed)
        .forEach((device, copies) -> {
          if (device == Block.HOST) {
            copies.forEach(copy -> HostCopy.run(copy, reading));
          } else {
            Launcher.of(Device.at(device)).run(copies, reading, true);
          }
        });
  }

  /** Runs copies whose stored side is on a GPU. The other is on {@code device}, or pinned. */
  public static void runWithGpu(Device device, List<Copy> placed, boolean reading) {
    Launcher.of(device).run(placed, reading, placed.getFirst().block().onHost());
  }

  /**
   * Takes a batch through a buffer, which {@code across} fills from the piece or empties into it.
   */
  public void through(List<Copy> batch, boolean reading, Consumer<Pinnable> across) {
    staged(buffer -> {
      buffer.pinFor(batch);
      List<Copy> packed = StridedCopies.packed(batch, buffer.bytes().address());
      if (!reading) {
        runWithHost(packed, false);
      }
      across.accept(buffer);
      if (reading) {
        runWithHost(packed, true);
      }
    });
  }

  /**
   * Shows each copy of a batch the bytes that it would store, end to end. Those that the host has
   * in that form are shown where they lie.
   */
  public void show(List<Copy> batch, BiConsumer<Copy, MemorySegment> look) {
    var others = new ArrayList<Copy>();
    for (Copy copy : batch) {
      if (copy.block().onHost() && copy.isFlat()) {
        look.accept(copy, copy.block().bytes().asSlice(copy.local().start(), copy.sizeBytes()));
      } else {
        others.add(copy);
      }
    }
    if (!others.isEmpty()) {
      through(
          others,
          false,
          buffer -> {
            long offset = 0;
            for (Copy copy : others) {
              look.accept(copy, buffer.bytes().asSlice(offset, copy.sizeBytes()));
              offset += copy.sizeBytes();
            }
          });
    }
  }

  /** Lends a buffer of {@link #BUFFER_BYTES}. A call's threads are few, so its buffers are too. */
  public void staged(Consumer<Pinnable> use) {
    Buffer buffer = idle.poll();
    if (buffer == null) {
      buffer = new Buffer();
    }
    try {
      use.accept(buffer.memory);
    } finally {
      if (!idle.offer(buffer)) {
        buffer.close();
      }
    }
  }

  /** Adds to a small piece. Threads that share one take turns. */
  public void packInto(byte[] piece, List<Copy> copies) {
    synchronized (piece) {
      whole(copies, MemorySegment.ofArray(piece), false);
    }
  }

  /** StridedCopies from a whole small piece, which came inside a message. */
  public void unpack(List<Copy> copies, ByteString piece) {
    whole(copies, MemorySegment.ofArray(piece.toByteArray()), true);
  }

  private void whole(List<Copy> copies, MemorySegment piece, boolean reading) {
    staged(buffer -> {
      buffer.pinFor(copies);
      MemorySegment bytes = buffer.bytes().asSlice(0, piece.byteSize()).copyFrom(piece);
      var span = new StridedCopies.Span(bytes.address(), bytes.byteSize());
      runWithHost(StridedCopies.placed(copies, List.of(span)), reading);
      piece.copyFrom(bytes);
    });
  }

  /** No copy may be running. */
  @Override
  public void close() {
    idle.forEach(Buffer::close);
    idle.clear();
  }
}
