package io.torchstore.transport.grpc;

import com.google.protobuf.ByteString;
import com.google.protobuf.UnsafeByteOperations;
import io.torchstore.protocol.Limits;
import io.torchstore.protocol.StoreException;
import io.torchstore.transport.Exporter;
import io.torchstore.transport.memory.Memory;
import io.torchstore.transport.memory.Packing;
import io.torchstore.transport.memory.Runs;
import io.torchstore.transport.memory.Spans;
import io.torchstore.wire.Regions;
import java.lang.foreign.MemorySegment;
import java.nio.ByteBuffer;
import java.util.List;

/** The holder's end of the grpc transport. It does the copying, so it needs no handle. */
public final class GrpcExporter implements Exporter {
  private static final int BUFFER_BYTES = 256 << 10;

  @Override
  public ByteString export(Memory memory) {
    return ByteString.EMPTY;
  }

  /** The bytes of the regions, packed. */
  public static ByteString gather(Spans piece, List<Regions> regions) {
    var runs = new Runs(regions, piece.sizeBytes(), Limits.CHUNK_BYTES);
    var packed = ByteBuffer.allocate(runs.sizeBytes());
    Packing.read(piece, runs, bufferFor(runs), block -> packed.put(block.asByteBuffer()));
    return UnsafeByteOperations.unsafeWrap(packed.array());
  }

  /** Stores packed bytes in the regions. */
  public static void scatter(Spans piece, List<Regions> regions, ByteString packed) {
    var runs = new Runs(regions, piece.sizeBytes(), Limits.CHUNK_BYTES);
    if (runs.sizeBytes() != packed.size()) {
      throw StoreException.invalid(
          "the regions take %d bytes and the chunk has %d"
              .formatted(runs.sizeBytes(), packed.size()));
    }
    ByteBuffer unread = packed.asReadOnlyByteBuffer().slice();
    Packing.write(
        piece,
        runs,
        bufferFor(runs),
        block ->
            block.asByteBuffer().put(unread.limit(unread.position() + (int) block.byteSize())));
  }

  private static MemorySegment bufferFor(Runs runs) {
    return MemorySegment.ofArray(new byte[Math.min(runs.sizeBytes(), BUFFER_BYTES)]);
  }
}
