package io.torchstore.volume.rpc;

import static io.torchstore.protocol.Rpc.answer;

import io.grpc.stub.StreamObserver;
import io.torchstore.protocol.access.Credentials;
import io.torchstore.transport.probe.Probe;
import io.torchstore.wire.internal.AwaitBytesRequest;
import io.torchstore.wire.internal.PeerGrpc;
import io.torchstore.wire.internal.ProbeRequest;
import io.torchstore.wire.internal.ProbeResult;
import io.torchstore.wire.internal.ReadyBytes;

/** The gRPC face that the volumes of this process show to other volumes. */
public final class PeerEndpoint extends PeerGrpc.PeerImplBase {
  private final VolumeEndpoint volumes;
  private final Credentials credentials;

  public PeerEndpoint(VolumeEndpoint volumes, Credentials credentials) {
    this.credentials = credentials;
    this.volumes = volumes;
  }

  @Override
  public void probe(ProbeRequest request, StreamObserver<ProbeResult> reply) {
    answer(reply, () -> Probe.read(request, credentials));
  }

  @Override
  public void awaitBytes(AwaitBytesRequest request, StreamObserver<ReadyBytes> reply) {
    answer(
        reply, () -> volumes.calledBy(request.getLease().getCaller()).leases.awaitBytes(request));
  }
}
