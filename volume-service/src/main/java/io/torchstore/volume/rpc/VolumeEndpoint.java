package io.torchstore.volume.rpc;

import static io.torchstore.protocol.Rpc.acknowledge;
import static io.torchstore.protocol.Rpc.answer;

import io.grpc.stub.StreamObserver;
import io.micrometer.core.instrument.MeterRegistry;
import io.torchstore.protocol.StoreException;
import io.torchstore.protocol.access.Bearer;
import io.torchstore.service.metrics.ClientReports;
import io.torchstore.service.metrics.Traffic;
import io.torchstore.transport.VolumeContext;
import io.torchstore.transport.grpc.GrpcTransport;
import io.torchstore.transport.memory.Runs;
import io.torchstore.transport.memory.Spans;
import io.torchstore.wire.AttachRequest;
import io.torchstore.wire.Caller;
import io.torchstore.wire.Chunk;
import io.torchstore.wire.ChunkRequest;
import io.torchstore.wire.ClientReport;
import io.torchstore.wire.ConfirmRequest;
import io.torchstore.wire.Delta;
import io.torchstore.wire.DeltaRequest;
import io.torchstore.wire.Done;
import io.torchstore.wire.EndLeasesRequest;
import io.torchstore.wire.ErrorCode;
import io.torchstore.wire.FetchRequest;
import io.torchstore.wire.GetRequest;
import io.torchstore.wire.Grant;
import io.torchstore.wire.Handle;
import io.torchstore.wire.KeepBaseRequest;
import io.torchstore.wire.LeaseRef;
import io.torchstore.wire.LeaseReply;
import io.torchstore.wire.LeaseRequest;
import io.torchstore.wire.Leaseholder;
import io.torchstore.wire.Leaseholders;
import io.torchstore.wire.PrepareRequest;
import io.torchstore.wire.Prepared;
import io.torchstore.wire.PutRequest;
import io.torchstore.wire.ReserveRequest;
import io.torchstore.wire.SealRequest;
import io.torchstore.wire.StoreRequest;
import io.torchstore.wire.Stored;
import io.torchstore.wire.TransferRequest;
import io.torchstore.wire.Values;
import io.torchstore.wire.VolumeGrpc;
import io.torchstore.wire.VolumeRef;
import java.util.List;
import java.util.Map;
import java.util.concurrent.ConcurrentHashMap;
import java.util.function.BiConsumer;

/**
 * Routes gRPC calls and data port requests to the volumes of this process. Its calls block, and run
 * on virtual threads.
 */
public final class VolumeEndpoint extends VolumeGrpc.VolumeImplBase
    implements VolumeContext.Pieces {
  private final Map<VolumeRef, Volume> volumes = new ConcurrentHashMap<>();
  private final ClientReports reports;

  public VolumeEndpoint(MeterRegistry meters) {
    reports = ClientReports.ofVolume(new Traffic(meters));
  }

  public void add(Volume volume) {
    volumes.put(volume.ref(), volume);
  }

  /** For a gRPC call that takes or keeps leases. */
  Volume calledBy(Caller caller) {
    Volume volume = volumeOf(caller.getVolume());
    volume.holds.noteCall(caller, Bearer.CURRENT.get());
    return volume;
  }

  private Volume volumeOf(LeaseRef lease) {
    return volumeOf(lease.getCaller().getVolume());
  }

  private Volume volumeOf(VolumeRef ref) {
    Volume volume = volumes.get(ref);
    if (volume == null) {
      throw new StoreException(ErrorCode.UNAVAILABLE, "the volume has restarted or gone");
    }
    return volume;
  }

  @Override
  public void copy(
      String transport, ChunkRequest chunk, boolean write, BiConsumer<Spans, Runs> copy) {
    volumeOf(chunk.getLease()).transfers.copy(transport, chunk, write, copy);
  }

  @Override
  public Delta delta(String transport, DeltaRequest request) {
    return volumeOf(request.getChunk().getLease()).transfers.delta(transport, request);
  }

  @Override
  public void readDelta(DeltaRequest request, StreamObserver<Delta> reply) {
    answer(reply, () -> delta(GrpcTransport.NAME, request));
  }

  @Override
  public void keepBase(KeepBaseRequest request, StreamObserver<Done> reply) {
    acknowledge(reply, () -> volumeOf(request.getLease()).transfers.keepBase(request));
  }

  @Override
  public void reserve(ReserveRequest request, StreamObserver<Grant> reply) {
    answer(reply, () -> calledBy(request.getLease().getCaller()).writes.reserve(request));
  }

  @Override
  public void seal(SealRequest request, StreamObserver<Done> reply) {
    acknowledge(reply, () -> calledBy(request.getLease().getCaller()).writes.seal(request));
  }

  @Override
  public void store(StoreRequest request, StreamObserver<Done> reply) {
    acknowledge(
        reply, () -> calledBy(request.getReserve().getLease().getCaller()).writes.store(request));
  }

  @Override
  public void put(PutRequest request, StreamObserver<Stored> reply) {
    answer(reply, () -> volumeOf(request.getVolume()).smallValues.put(request));
  }

  @Override
  public void get(GetRequest request, StreamObserver<Values> reply) {
    answer(reply, () -> volumeOf(request.getVolume()).smallValues.get(request));
  }

  @Override
  public void prepare(PrepareRequest request, StreamObserver<Prepared> reply) {
    answer(reply, () -> volumeOf(request.getCaller().getVolume()).writes.prepare(request));
  }

  @Override
  public void lease(LeaseRequest request, StreamObserver<LeaseReply> reply) {
    answer(reply, () -> calledBy(request.getLease().getCaller()).leases.lease(request));
  }

  @Override
  public void fetch(FetchRequest request, StreamObserver<LeaseReply> reply) {
    answer(reply, () -> calledBy(request.getLease().getCaller()).leases.fetch(request));
  }

  @Override
  public void confirm(ConfirmRequest request, StreamObserver<Done> reply) {
    acknowledge(reply, () -> calledBy(request.getLease().getCaller()).transfers.confirm(request));
  }

  @Override
  public void transfer(TransferRequest request, StreamObserver<Done> reply) {
    acknowledge(reply, () -> volumeOf(request.getChunk().getLease()).transfers.transfer(request));
  }

  @Override
  public void release(LeaseRef request, StreamObserver<Done> reply) {
    acknowledge(reply, () -> volumeOf(request).leases.release(request));
  }

  @Override
  public void renew(Caller request, StreamObserver<Done> reply) {
    acknowledge(reply, () -> calledBy(request));
  }

  @Override
  public void listLeaseholders(VolumeRef request, StreamObserver<Leaseholders> reply) {
    answer(reply, () -> listed(volumeOf(request).holds.list()));
  }

  @Override
  public void endLeases(EndLeasesRequest request, StreamObserver<Leaseholders> reply) {
    answer(reply, () -> listed(volumeOf(request.getVolume()).holds.end(request.getHolder())));
  }

  private static Leaseholders listed(List<Leaseholder> holders) {
    return Leaseholders.newBuilder().addAllHolders(holders).build();
  }

  @Override
  public void attach(AttachRequest request, StreamObserver<Handle> reply) {
    answer(reply, () -> volumeOf(request.getCaller().getVolume()).transfers.attach(request));
  }

  @Override
  public void read(ChunkRequest request, StreamObserver<Chunk> reply) {
    answer(reply, () -> volumeOf(request.getLease()).transfers.read(request));
  }

  @Override
  public void write(ChunkRequest request, StreamObserver<Done> reply) {
    acknowledge(reply, () -> volumeOf(request.getLease()).transfers.write(request));
  }

  @Override
  public void report(ClientReport request, StreamObserver<Done> reply) {
    acknowledge(reply, () -> reports.take(request));
  }
}
