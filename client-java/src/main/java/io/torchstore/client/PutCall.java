package io.torchstore.client;

import static io.torchstore.wire.VolumeGrpc.getReserveMethod;
import static io.torchstore.wire.VolumeGrpc.getSealMethod;
import static io.torchstore.wire.VolumeGrpc.getStoreMethod;

import com.google.protobuf.ByteString;
import io.torchstore.protocol.StoreException;
import io.torchstore.protocol.layout.Form;
import io.torchstore.protocol.plan.Block;
import io.torchstore.protocol.plan.Contents;
import io.torchstore.protocol.plan.Copies;
import io.torchstore.protocol.plan.Copy;
import io.torchstore.protocol.plan.Planner;
import io.torchstore.transport.copy.Device;
import io.torchstore.wire.CopiesMade;
import io.torchstore.wire.Direction;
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
import java.util.LinkedHashMap;
import java.util.List;
import java.util.Map;
import java.util.Optional;
import java.util.UUID;
import java.util.concurrent.atomic.AtomicLong;
import java.util.function.Consumer;
import java.util.function.Supplier;

/** One put, from the caller's values to a sealed piece, or to telling the group that it failed. */
final class PutCall {
  /** Some of the copies that fill a piece. */
  private record Load(List<Copy> copies, Optional<Unread> unread) {}

  /** Has every load of a piece moved, perhaps several at once. */
  private interface Filling {
    void run(Outgoing outgoing, List<Integer> skipped, Consumer<Load> move);
  }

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
    return send(
        () -> new Holdings(entries, false),
        isStateDict,
        (outgoing, skipped, move) ->
            move.accept(new Load(outgoing.copies(skipped), Optional.empty())));
  }

  long stream(List<Description.Entry> entries, ChunkHandler source) {
    var forms = new LinkedHashMap<String, Form>();
    return send(
        () -> {
          for (Description.Entry entry : entries) {
            if (forms.put(entry.name(), entry.tensorForm()) != null) {
              throw TorchStoreException.invalid(Checks.label(entry.name()) + " is named twice");
            }
          }
          return new Holdings(forms);
        },
        true,
        (outgoing, skipped, move) -> {
          var contents = new Contents(List.of(outgoing.layout));
          new Chunks(forms)
              .forEach(
                  connection,
                  call,
                  batch -> {
                    List<Copy> copies = new Planner(contents, batch.parts()).copies(0, skipped);
                    move.accept(new Load(copies, Optional.of(new Unread(batch, source))));
                  });
        });
  }

  private long send(Supplier<Holdings> checked, boolean isStateDict, Filling filling) {
    boolean hasPeers = put.getWriter().getSize() > 1;
    // Without a step the ranks count their puts, so even one that never opened must be reported.
    boolean mustReport = hasPeers && !put.hasStep();
    try {
      Holdings holdings = checked.get();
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
              .setDurable(options.durable)
              .setPlacement(hints(holdings.mainDevice()))
              .setWaitMillis(call.waitMillis());
      mustReport = true;
      OpenReply opened = connection.blobs.open(request, outgoing.blobs, call);
      if (!request.getPlacement().getGpu().isEmpty() && gpuOf(opened).isEmpty()) {
        connection.meter.fellBack(Transport.SHM, "the volume has no room on the writer's GPU");
        connection.reports.controller.copies(
            Transport.SHM, Direction.DIRECTION_IN, CopiesMade.newBuilder().setFallbacks(1));
      }
      fillAndSeal(opened, outgoing, filling, samples);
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

  private void fillAndSeal(
      OpenReply opened, Outgoing outgoing, Filling filling, List<Sample> samples) {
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
              .setDurable(options.durable)
              .addAllSamples(samples);
      if (piece.getSizeBytes() == 0
          || connection.goesInline(piece.getSizeBytes(), !reserve.getGpu().isEmpty())) {
        var store = StoreRequest.newBuilder().setReserve(reserve).setSeal(seal);
        byte[] bytes = new byte[(int) piece.getSizeBytes()];
        var movedBytes = new AtomicLong();
        filling.run(
            outgoing,
            piece.getSkippedList(),
            load -> {
              load.unread.ifPresent(Unread::fillBuffer);
              connection.copier.packInto(bytes, load.copies);
              movedBytes.addAndGet(Copies.sizeBytes(load.copies));
            });
        lease.askUntilDeadline(getStoreMethod(), store.setData(ByteString.copyFrom(bytes)).build());
        connection.meter.moved(Transport.GRPC, false, movedBytes.get());
      } else {
        Grant grant = lease.askUntilDeadline(getReserveMethod(), reserve.build());
        filling.run(
            outgoing,
            piece.getSkippedList(),
            load -> {
              var transfer = new Transfer(connection, lease, grant, load.copies, false, call);
              load.unread.ifPresent(transfer::readFirst);
              Transfer.runAll(List.of(transfer), connection.workers, call);
              transfer.throwIfFailed();
            });
        lease.askUntilDeadline(getSealMethod(), seal.build());
      }
      lease.endedByVolume();
    }
  }
}
