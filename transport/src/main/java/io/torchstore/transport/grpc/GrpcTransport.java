package io.torchstore.transport.grpc;

import com.google.protobuf.ByteString;
import com.google.protobuf.UnsafeByteOperations;
import io.torchstore.protocol.StoreException;
import io.torchstore.transport.Transport;
import io.torchstore.transport.memory.Memory;
import io.torchstore.transport.memory.Spans;
import io.torchstore.wire.Regions;
import java.nio.ByteBuffer;
import java.util.List;

/** Carries bytes inside gRPC messages. The holder does the copying, so it needs no handle. */
public final class GrpcTransport implements Transport {
  @Override
  public String name() {
    return "grpc";
  }

  @Override
  public boolean reaches(Memory memory) {
    return true;
  }

  @Override
  public ByteString export(Memory memory) {
    return ByteString.EMPTY;
  }

  /** The bytes of the regions, packed. */
  public static ByteString gather(Spans piece, List<Regions> regions) {
    var runs = new Runs(regions, piece.sizeBytes());
    var packed = ByteBuffer.allocate(runs.sizeBytes());
    Runs.Visitor read = piece.onGpu() ? new ReadAhead(piece) : piece::read;
    runs.visit(packed, read);
    return UnsafeByteOperations.unsafeWrap(packed.array());
  }

  /** Stores packed bytes in the regions. */
  public static void scatter(Spans piece, List<Regions> regions, ByteString packed) {
    var runs = new Runs(regions, piece.sizeBytes());
    if (runs.sizeBytes() != packed.size()) {
      throw StoreException.invalid(
          "the regions take %d bytes and the chunk has %d"
              .formatted(runs.sizeBytes(), packed.size()));
    }
    runs.visit(packed.asReadOnlyByteBuffer(), piece::write);
  }

  /** A copy from a GPU costs microseconds however short, so short runs are served from a window. */
  private static final class ReadAhead implements Runs.Visitor {
    private static final int WINDOW_BYTES = 256 << 10;

    private final Spans piece;
    private final ByteBuffer window = ByteBuffer.allocate(WINDOW_BYTES).limit(0);
    private long start;

    ReadAhead(Spans piece) {
      this.piece = piece;
    }

    @Override
    public void run(long offset, ByteBuffer target) {
      int length = target.remaining();
      if (length >= WINDOW_BYTES / 4) {
        piece.read(offset, target);
        return;
      }
      if (offset < start || offset + length > start + window.limit()) {
        start = offset;
        piece.read(start, window.limit((int) Math.min(WINDOW_BYTES, piece.sizeBytes() - start)));
      }
      target.put(0, window, (int) (offset - start), length);
    }
  }
}
