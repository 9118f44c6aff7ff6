package io.torchstore.client;

import static io.torchstore.wire.VolumeGrpc.getReserveMethod;
import static io.torchstore.wire.VolumeGrpc.getSealMethod;
import static io.torchstore.wire.VolumeGrpc.getStoreMethod;

import io.torchstore.protocol.StoreException;
import io.torchstore.protocol.plan.Block;
import io.torchstore.protocol.plan.Copies;
import io.torchstore.protocol.plan.Copy;
import io.torchstore.transport.copy.Device;
import io.torchstore.wire.ErrorCode;
import io.torchstore.wire.Grant;
import io.torchstore.wire.OpenReply;
import io.torchstore.wire.OpenRequest;
import io.torchstore.wire.PieceInfo;
import io.torchstore.wire.PlacementHints;
import io.torchstore.wire.PoolInfo;
import io.torchstore.wire.Put;
import io.torchstore.wire.ReserveRequest;
import io.torchstore.wire.Sample;
import io.torchstore.wire.SealRequest;
import io.torchstore.wire.StoreRequest;
import java.util.List;
import java.util.Map;
import java.util.Optional;
import java.util.UUID;

/** One put, from the caller's values to a sealed piece, or to telling the group that it failed. */
final class PutCall {
  private final Connection connection;
  private final PutOptions.Settings options;
  private final Call call;
  private final Put put;

  PutCall(Connection connection, String key, PutOptions.Settings options, Call call) {
    this.connection = connection;
    this.options = options;
    this.call = call;
    var named =
        Put.newBuilder().setId(UUID.randomUUID().toString()).setKey(connection.controller.key(key));
    Ranks writers = options.writers;
    if (writers != null) {
      named
          .getWriterBuilder()
          .setRun(writers.run())
          .setRank(writers.rank())
          .setSize(writers.size());
    }
    if (options.step != null) {
      named.setStep(options.step);
    }
    put = named.build();
  }

  long send(Map<String, ? extends Value> entries, boolean isStateDict) {
    boolean hasPeers = put.getWriter().getSize() > 1;
    // Without a step the ranks count their puts, so even one that never opened must be reported.
    boolean mustReport = hasPeers && !put.hasStep();
    try {
      var holdings = new Holdings(entries, false);
      var outgoing = new Outgoing(holdings, isStateDict, options.casting);
      holdings.await(options.stream, call);
      List<Sample> samples =
          hasPeers
              ? Samples.take(outgoing.layout.schema(), holdings, connection.copier)
              : List.of();
      connection.failedPuts.report(put.getKey(), connection.controller, call);
      var request =
          OpenRequest.newBuilder()
              .setPut(put)
              .setClientId(connection.clientId)
              .setLayout(outgoing.layout.id().hash())
              .setMetadata(options.metadata)
              .setTtlMillis(options.ttlMillis)
              .setPlacement(hints(holdings.mainDevice()))
              .setWaitMillis(call.waitMillis());
      mustReport = true;
      OpenReply opened = connection.blobs.open(request, outgoing.blobs, call);
      if (!request.getPlacement().getGpu().isEmpty() && gpuOf(opened).isEmpty()) {
        connection.meter.fellBack(Transport.SHM, "the volume has no room on the writer's GPU");
      }
      fillAndSeal(opened, outgoing.copies(opened.getPiece().getSkippedList()), samples);
      mustReport = false;
      return opened.getVersion();
    } finally {
      if (mustReport) {
        connection.failedPuts.add(put, connection.controller);
      }
    }
  }

  private PlacementHints hints(int device) {
    List<Link> local = connection.links.local(call);
    List<String> gpus =
        local.stream()
            .flatMap(link -> link.info().getPoolsList().stream())
            .map(PoolInfo::getGpu)
            .filter(gpu -> !gpu.isEmpty())
            .toList();
    var hints =
        PlacementHints.newBuilder()
            .addAllLocalVolumes(local.stream().map(Link::id).toList())
            .setOnlyLocal(connection.forced == Transport.SHM)
            .setOnlyGpu(connection.forced == Transport.CUDA_IPC);
    if (device != Block.HOST) {
      if (hints.getOnlyGpu() || (connection.forced == null && !gpus.isEmpty())) {
        hints.setGpu(Device.at(device).uuid());
      }
    } else if (hints.getOnlyGpu()) {
      hints.setGpu(anyOf(gpus));
    }
    return hints.build();
  }

  private static String anyOf(List<String> gpus) {
    Optional<String> shared =
        Device.visible().stream().map(Device::uuid).filter(gpus::contains).findFirst();
    return shared.orElseThrow(() ->
        new StoreException(
            ErrorCode.TRANSPORT_UNAVAILABLE,
            "cuda-ipc is forced, and no local volume has memory on a GPU that this process can use"));
  }

  private static String gpuOf(OpenReply opened) {
    return opened.getPiece().getHolders(0).getGpu();
  }

  private void fillAndSeal(OpenReply opened, List<Copy> copies, List<Sample> samples) {
    PieceInfo piece = opened.getPiece();
    try (Link.Lease lease = connection.links.to(opened.getVolume()).lease(Call.PATIENCE, call)) {
      var reserve =
          ReserveRequest.newBuilder()
              .setLease(lease.ref)
              .setPiece(piece.getId())
              .setSizeBytes(piece.getSizeBytes())
              .setGpu(gpuOf(opened))
              .setAfterOrder(opened.getAfterOrder())
              .setWaitMillis(call.waitMillis());
      var seal =
          SealRequest.newBuilder()
              .setLease(lease.ref)
              .setPiece(piece.getId())
              .setPutId(put.getId())
              .addAllSamples(samples);
      if (piece.getSizeBytes() == 0
          || connection.goesInline(piece.getSizeBytes(), !reserve.getGpu().isEmpty())) {
        var store = StoreRequest.newBuilder().setReserve(reserve).setSeal(seal);
        store.setData(connection.copier.pack(copies, (int) piece.getSizeBytes()));
        lease.askUntilDeadline(getStoreMethod(), store.build());
        connection.meter.moved(Transport.GRPC, false, Copies.sizeBytes(copies));
      } else {
        Grant grant = lease.askUntilDeadline(getReserveMethod(), reserve.build());
        var transfer = new Transfer(connection, lease, grant, copies, false, call);
        Transfer.runAll(List.of(transfer), connection.workers, call);
        transfer.throwIfFailed();
        lease.askUntilDeadline(getSealMethod(), seal.build());
      }
      lease.endedByVolume();
    }
  }
}
