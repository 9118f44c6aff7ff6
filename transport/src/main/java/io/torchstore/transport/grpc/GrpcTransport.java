package io.torchstore.transport.grpc;

import static io.torchstore.wire.VolumeGrpc.getReadDeltaMethod;
import static io.torchstore.wire.VolumeGrpc.getReadMethod;
import static io.torchstore.wire.VolumeGrpc.getWriteMethod;

import com.google.protobuf.ByteString;
import io.torchstore.protocol.Limits;
import io.torchstore.protocol.StoreException;
import io.torchstore.transport.DeltaTransport;
import io.torchstore.transport.Exporter;
import io.torchstore.transport.VolumeContext;
import io.torchstore.transport.memory.Runs;
import io.torchstore.transport.remote.Leased;
import io.torchstore.wire.Delta;
import io.torchstore.wire.DeltaRequest;
import io.torchstore.wire.ErrorCode;
import java.lang.foreign.MemorySegment;

/** Carries bytes inside gRPC messages. */
public final class GrpcTransport implements DeltaTransport {
  public static final String NAME = "grpc";

  @Override
  public String name() {
    return NAME;
  }

  @Override
  public boolean readsFiles() {
    return true;
  }

  @Override
  public Exporter serve(VolumeContext volumes) {
    return new GrpcExporter();
  }

  @Override
  public int limitBytes() {
    return Limits.CHUNK_BYTES;
  }

  @Override
  public void read(Leased piece, Runs runs, MemorySegment target) {
    ByteString data = piece.ask(getReadMethod(), piece.chunk(runs)).getData();
    if (data.size() != runs.sizeBytes()) {
      throw new StoreException(ErrorCode.UNAVAILABLE, "the volume sent a chunk of the wrong size");
    }
    data.copyTo(target.asByteBuffer());
  }

  @Override
  public Delta readDelta(Leased piece, DeltaRequest request) {
    return piece.ask(getReadDeltaMethod(), request);
  }

  @Override
  public void write(Leased piece, Runs runs, MemorySegment source) {
    ByteString data = ByteString.copyFrom(source.asByteBuffer());
    piece.ask(getWriteMethod(), piece.chunk(runs).toBuilder().setData(data).build());
  }
}
