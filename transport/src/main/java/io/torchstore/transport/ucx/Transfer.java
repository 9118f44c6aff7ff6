package io.torchstore.transport.ucx;

import io.grpc.Context;
import io.torchstore.protocol.StoreException;
import io.torchstore.transport.memory.Memory;
import io.torchstore.transport.memory.Packing;
import io.torchstore.transport.memory.Runs;
import io.torchstore.transport.memory.Spans;
import java.lang.foreign.MemorySegment;
import java.time.Duration;
import java.util.ArrayList;
import java.util.List;
import java.util.function.Consumer;
import java.util.function.Function;

/** One call of Volume.Transfer: moves runs of a piece to or from a client's packed bytes. */
final class Transfer {
  private static final int IN_PLACE_BYTES = 64 << 10;

  private final Worker worker;
  private final Remote client;
  private final boolean write;
  private final Duration patience;
  private final Function<Memory, Local> arenas;
  private final List<Worker.Move> moves = new ArrayList<>();
  private long packedBytes;

  Transfer(
      Worker worker,
      Remote client,
      boolean write,
      Duration patience,
      Function<Memory, Local> arenas) {
    this.worker = worker;
    this.client = client;
    this.write = write;
    this.patience = patience;
    this.arenas = arenas;
  }

  void run(Spans piece, Runs runs) {
    if (client.handle.getSizeBytes() < runs.sizeBytes()) {
      throw StoreException.invalid(
          "the regions take %d bytes and the client's memory has %d"
              .formatted(runs.sizeBytes(), client.handle.getSizeBytes()));
    }
    List<Local> spans =
        piece.spans().stream()
            .map(span -> arenas.apply(span.memory()).slice(span.offset(), span.sizeBytes()))
            .toList();
    if (spans.stream().allMatch(span -> span.lasting() != null)
        && runs.regions().stream().allMatch(each -> each.getRunBytes() >= IN_PLACE_BYTES)) {
      runs.visit((offset, _, size) -> queueInPlace(spans, offset, size));
    } else {
      Buffers.lend(worker, piece, buffer -> pack(piece, runs, buffer));
    }
    flush();
  }

  private void queueInPlace(List<Local> spans, long offset, int sizeBytes) {
    long start = 0;
    for (Local span : spans) {
      long from = Math.max(offset, start);
      long to = Math.min(offset + sizeBytes, start + span.sizeBytes());
      if (from < to) {
        queue(span.slice(from - start, to - from));
      }
      start += span.sizeBytes();
    }
  }

  private void pack(Spans piece, Runs runs, Local buffer) {
    Consumer<MemorySegment> each =
        block -> {
          if (block.address() == buffer.address()) {
            queue(buffer.slice(0, block.byteSize()));
            flush();
          } else {
            queue(Local.of(block));
          }
        };
    if (write) {
      Packing.write(piece, runs, buffer.bytes(), each);
    } else {
      Packing.read(piece, runs, buffer.bytes(), each);
    }
  }

  private void queue(Local range) {
    moves.add(new Worker.Move(client, packedBytes, range));
    packedBytes += range.sizeBytes();
  }

  private void flush() {
    worker.move(!write, moves, patience, Context.current()::isCancelled);
    moves.clear();
  }
}
