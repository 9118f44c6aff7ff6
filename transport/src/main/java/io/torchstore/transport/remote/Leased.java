package io.torchstore.transport.remote;

import com.google.protobuf.Message;
import io.grpc.MethodDescriptor;
import io.torchstore.transport.memory.Runs;
import io.torchstore.wire.ChunkRequest;
import io.torchstore.wire.Grant;
import io.torchstore.wire.LeaseRef;
import java.time.Duration;

/**
 * A piece that this process has reserved or leased.
 *
 * @param patience how long the holder may be silent
 */
public record Leased(HolderSession session, LeaseRef lease, Grant grant, Duration patience) {
  public ChunkRequest chunk(Runs runs) {
    return ChunkRequest.newBuilder()
        .setLease(lease)
        .setPiece(grant.getPiece())
        .addAllRegions(runs.regions())
        .build();
  }

  public <Q extends Message, R extends Message> R ask(MethodDescriptor<Q, R> method, Q request) {
    return session.ask(method, request, patience);
  }
}
