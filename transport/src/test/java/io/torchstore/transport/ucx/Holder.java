package io.torchstore.transport.ucx;

import com.google.protobuf.ByteString;
import com.google.protobuf.Message;
import io.grpc.MethodDescriptor;
import io.torchstore.protocol.Limits;
import io.torchstore.transport.memory.HostMemory;
import io.torchstore.transport.memory.Runs;
import io.torchstore.transport.memory.Spans;
import io.torchstore.transport.remote.Calls;
import io.torchstore.transport.remote.HolderSession;
import io.torchstore.transport.remote.Leased;
import io.torchstore.wire.AttachRequest;
import io.torchstore.wire.Done;
import io.torchstore.wire.Extent;
import io.torchstore.wire.Grant;
import io.torchstore.wire.Handle;
import io.torchstore.wire.TransferRequest;
import io.torchstore.wire.VolumeInfo;
import java.time.Duration;
import java.util.List;
import java.util.concurrent.CopyOnWriteArrayList;
import java.util.function.Consumer;
import java.util.function.Function;

/** Answers a transport's calls for one piece, which lies in two arenas. */
final class Holder implements Calls {
  static final int FIRST_BYTES = 25 * 4096;
  static final int PIECE_BYTES = 8 << 20;

  /** As in a volume, they last as long as the process. */
  private static final List<HostMemory> ARENAS =
      List.of(new HostMemory(PIECE_BYTES), new HostMemory(PIECE_BYTES));

  private static final List<Extent> EXTENTS =
      List.of(extent(1, 8192, FIRST_BYTES), extent(0, 4096, PIECE_BYTES - FIRST_BYTES));

  final Spans spans =
      new Spans(
          EXTENTS.stream()
              .map(it ->
                  new Spans.Span(ARENAS.get(it.getArena()), it.getOffset(), it.getSizeBytes()))
              .toList());
  final UcxExporter transport;
  final List<String> calls = new CopyOnWriteArrayList<>();
  volatile Consumer<Message> before = _ -> {};
  volatile Function<Integer, ByteString> handles;

  Holder(UcxExporter transport) {
    this.transport = transport;
    handles = arena -> transport.export(ARENAS.get(arena));
  }

  private static Extent extent(int arena, long offset, long sizeBytes) {
    return Extent.newBuilder().setArena(arena).setOffset(offset).setSizeBytes(sizeBytes).build();
  }

  HolderSession session(boolean local) {
    var info = VolumeInfo.newBuilder().setAddress("127.0.0.1:1").setHasRdma(UcxTransport.hasRdma());
    return new HolderSession(info.build(), "client", local, this);
  }

  static Leased leased(HolderSession session, Duration patience) {
    Grant grant = Grant.newBuilder().addAllExtents(EXTENTS).build();
    return new Leased(session, session.newLease(), grant, patience);
  }

  @Override
  public <Q extends Message, R extends Message> R ask(
      MethodDescriptor<Q, R> method, Q request, Duration timeout) {
    calls.add(method.getBareMethodName());
    before.accept(request);
    Message reply = Done.getDefaultInstance();
    if (request instanceof AttachRequest attach) {
      reply = Handle.newBuilder().setData(handles.apply(attach.getArena())).build();
    } else if (request instanceof TransferRequest transfer) {
      transfer(transfer);
    }
    return method.parseResponse(reply.toByteString().newInput());
  }

  void transfer(TransferRequest request) {
    var runs = new Runs(request.getChunk().getRegionsList(), PIECE_BYTES, Limits.TRANSFER_BYTES);
    transport.transfer(spans, runs, request.getWrite(), request.getRemote().getData());
  }

  @Override
  public void close() {
    transport.close();
  }
}
