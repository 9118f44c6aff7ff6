package io.torchstore.volume.rpc;

import static io.torchstore.protocol.Rpc.answer;

import io.grpc.stub.StreamObserver;
import io.torchstore.wire.internal.AwaitBytesRequest;
import io.torchstore.wire.internal.PeerGrpc;
import io.torchstore.wire.internal.ReadyBytes;

/** The gRPC face that the volumes of this process show to other volumes. */
public final class PeerEndpoint extends PeerGrpc.PeerImplBase {
  private final VolumeEndpoint volumes;

  public PeerEndpoint(VolumeEndpoint volumes) {
    this.volumes = volumes;
  }

  @Override
  public void awaitBytes(AwaitBytesRequest request, StreamObserver<ReadyBytes> reply) {
    answer(
        reply, () -> volumes.calledBy(request.getLease().getCaller()).leases.awaitBytes(request));
  }
}
