package io.torchstore.transport.tcp;

import com.google.protobuf.ByteString;
import com.google.protobuf.InvalidProtocolBufferException;
import com.google.protobuf.Message;
import io.grpc.MethodDescriptor;
import io.torchstore.protocol.Limits;
import io.torchstore.protocol.StoreException;
import io.torchstore.transport.VolumeContext;
import io.torchstore.transport.memory.HostMemory;
import io.torchstore.transport.memory.Runs;
import io.torchstore.transport.memory.Spans;
import io.torchstore.transport.remote.Calls;
import io.torchstore.transport.remote.HolderSession;
import io.torchstore.transport.remote.Leased;
import io.torchstore.wire.ChunkRequest;
import io.torchstore.wire.ErrorCode;
import io.torchstore.wire.Extent;
import io.torchstore.wire.Grant;
import io.torchstore.wire.Handle;
import io.torchstore.wire.TcpHandle;
import io.torchstore.wire.VolumeInfo;
import java.net.InetAddress;
import java.net.InetSocketAddress;
import java.time.Duration;
import java.util.List;
import java.util.concurrent.Semaphore;
import java.util.function.BiConsumer;

/** A data port that holds one piece, whose two parts lie in the opposite order in memory. */
final class OnePiece implements AutoCloseable {
  static final long ID = 7;
  private static final int FIRST_BYTES = 100_000;

  final Spans spans;
  final TcpExporter port;

  /** Gains a permit when a copy lets go of the piece. */
  final Semaphore letGo = new Semaphore(0);

  private final HostMemory memory;

  OnePiece(int sizeBytes, Duration silence) {
    memory = new HostMemory(sizeBytes);
    int rest = sizeBytes - FIRST_BYTES;
    spans =
        new Spans(
            List.of(new Spans.Span(memory, rest, FIRST_BYTES), new Spans.Span(memory, 0, rest)));
    var loopback = new InetSocketAddress(InetAddress.getLoopbackAddress(), 0);
    port =
        new TcpExporter(
            new VolumeContext(
                loopback, loopback.getHostString(), VolumeContext.Guard.NONE, this::copy, silence));
  }

  private void copy(
      String transport, ChunkRequest chunk, boolean write, BiConsumer<Spans, Runs> copy) {
    if (chunk.getPiece() != ID) {
      throw new StoreException(ErrorCode.VERSION_EVICTED, "no such piece", Duration.ofSeconds(3));
    }
    try {
      copy.accept(
          spans, new Runs(chunk.getRegionsList(), spans.sizeBytes(), Limits.TRANSFER_BYTES));
    } finally {
      letGo.release();
    }
  }

  TcpHandle handle() throws InvalidProtocolBufferException {
    return TcpHandle.parseFrom(port.export(memory));
  }

  /** A session whose every call is answered as Attach. */
  static HolderSession linkTo(ByteString handle) {
    return new HolderSession(
        VolumeInfo.getDefaultInstance(),
        "client",
        false,
        new Calls() {
          @Override
          public <Q extends Message, R extends Message> R ask(
              MethodDescriptor<Q, R> method, Q request, Duration timeout) {
            return method.parseResponse(
                Handle.newBuilder().setData(handle).build().toByteString().newInput());
          }

          @Override
          public void close() {}
        });
  }

  static Leased leased(HolderSession session, long piece, Duration patience) {
    var grant = Grant.newBuilder().setPiece(piece).addExtents(Extent.getDefaultInstance());
    return new Leased(session, session.newLease(), grant.build(), patience);
  }

  /** As in a volume, the memory outlasts the port, whose threads may still be leaving it. */
  @Override
  public void close() {
    port.close();
  }
}
