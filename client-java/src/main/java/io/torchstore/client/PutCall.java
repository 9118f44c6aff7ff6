package io.torchstore.client;

import static io.torchstore.wire.VolumeGrpc.getReserveMethod;
import static io.torchstore.wire.VolumeGrpc.getSealMethod;
import static io.torchstore.wire.VolumeGrpc.getStoreMethod;

import com.google.common.collect.Maps;
import com.google.protobuf.ByteString;
import io.torchstore.protocol.Limits;
import io.torchstore.protocol.StoreException;
import io.torchstore.protocol.layout.Form;
import io.torchstore.protocol.plan.Block;
import io.torchstore.protocol.plan.StridedCopies;
import io.torchstore.transport.cuda.Device;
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
import io.torchstore.wire.SealRequest;
import io.torchstore.wire.StoreRequest;
import java.util.ArrayList;
import java.util.Comparator;
import java.util.LinkedHashMap;
import java.util.List;
import java.util.Map;
import java.util.Optional;
import java.util.Set;
import java.util.UUID;
import java.util.concurrent.atomic.AtomicLong;
import java.util.function.BiFunction;
import java.util.function.Supplier;

/** One put, from the caller's values to a sealed piece, or to telling the group that it failed. */
final class PutCall {
  private final Connection connection;
  private final PutOptions.Settings options;
  private final Call call;

  /** That of the piece under way. */
  private Put put;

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
    Instance.name(named, options.start);
    put = named.build();
  }

  long send(Map<String, ? extends Value> entries, boolean isStateDict) {
    return send(
        () -> new Holdings(entries, false),
        isStateDict,
        (holdings, outgoing) -> new HeldSource(holdings, outgoing, connection));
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
        (_, outgoing) ->
            new StreamedSource(
                new LinkedHashMap<>(Maps.filterKeys(forms, outgoing.names::contains)),
                source,
                outgoing.contents(),
                connection,
                call));
  }

  private long send(
      Supplier<Holdings> checked,
      boolean isStateDict,
      BiFunction<Holdings, Outgoing, Source> sourceOf) {
    // Without a step the ranks count their puts, so even one that never opened must be reported.
    boolean mustReport = hasPeers() && !put.hasStep();
    try {
      Holdings holdings = checked.get();
      if (hasPeers()) {
        Limits.check("the number of this rank's boxes", holdings.boxCount(), Limits.RANK_BOXES);
      }
      var whole =
          new Outgoing(
              holdings,
              holdings.byName().keySet(),
              isStateDict,
              options.casting,
              options.attachment);
      holdings.await(options.stream, call);
      List<Outgoing> pieces = List.of(whole);
      List<Source> sources = List.of(sourceOf.apply(holdings, whole));
      connection.failedPuts.report(put.getKey(), call);
      mustReport = true;
      PlacementHints hints = options.place == null ? hints(holdings.mainDevice()) : options.place;
      OpenReply opened;
      try {
        opened = open(whole, hints);
      } catch (StoreException refusal) {
        pieces = refusal.code() == ErrorCode.STORE_FULL ? spanning(holdings, whole) : pieces;
        if (pieces.size() < 2) {
          throw refusal;
        }
        sources = pieces.stream().map(each -> sourceOf.apply(holdings, each)).toList();
        put = put.toBuilder().setMore(true).build();
        opened = open(pieces.getFirst(), hints);
      }
      for (int next = 1; ; next++) {
        fillAndSeal(opened, sources.get(next - 1), checksumsFor(pieces.get(next - 1), opened));
        if (next == pieces.size()) {
          break;
        }
        put =
            put.toBuilder()
                .setId(UUID.randomUUID().toString())
                .setFollows(put.getId())
                .setMore(next + 1 < pieces.size())
                .build();
        opened = open(pieces.get(next), hints);
      }
      mustReport = false;
      return opened.getVersion();
    } finally {
      if (mustReport) {
        connection.failedPuts.add(put);
      }
    }
  }

  /** As several pieces, since no one volume has room for all. */
  private List<Outgoing> spanning(Holdings holdings, Outgoing whole) {
    var pieces = new ArrayList<Outgoing>();
    for (Set<String> names :
        new Spanning(connection.controller.describe(call)).shares(holdings, whole)) {
      pieces.add(
          new Outgoing(
              holdings, names, true, options.casting, pieces.isEmpty() ? options.attachment : ""));
    }
    return pieces;
  }

  private OpenReply open(Outgoing outgoing, PlacementHints hints) {
    var request =
        OpenRequest.newBuilder()
            .setPut(put)
            .setClientId(connection.clientId)
            .setLayout(outgoing.layout.id().hash())
            .setMetadata(options.metadata)
            .setTtlMillis(options.ttlMillis)
            .setDurable(options.durable)
            .setRollback(options.rollback)
            .setPlacement(hints)
            .setWaitMillis(call.waitMillis());
    OpenReply opened = connection.blobs.open(request, outgoing.blobs, call);
    if (opened.getRanksAwaited()) {
      connection.heartbeats.awaited(put);
    }
    if (!hints.getGpu().isEmpty() && gpuOf(opened).isEmpty()) {
      fellBackToHost("the volume has no room on the writer's GPU");
    }
    return opened;
  }

  private void fellBackToHost(String cause) {
    connection.meter.fellBack(Transport.SHM, cause);
    connection.reports.controller.copies(
        Transport.SHM, Direction.DIRECTION_IN, CopiesMade.newBuilder().setFallbacks(1));
  }

  private boolean hasPeers() {
    return put.getWriter().getSize() > 1;
  }

  private Optional<RankChecksums> checksumsFor(Outgoing outgoing, OpenReply opened) {
    return hasPeers()
        ? Optional.of(
            new RankChecksums(
                outgoing.layout, opened.getExclusiveBoxes(), options.mayDiffer, connection, call))
        : Optional.empty();
  }

  private PlacementHints hints(int device) {
    List<HolderConnection> local = connection.links.local(call);
    List<String> gpus =
        local.stream()
            .flatMap(link -> link.info().getPoolsList().stream())
            .map(PoolInfo::getGpu)
            .filter(gpu -> !gpu.isEmpty())
            .toList();
    var hints =
        PlacementHints.newBuilder()
            .addAllLocalVolumes(local.stream().map(HolderConnection::id).toList())
            .setOnlyLocal(connection.forced == Transport.SHM)
            .setOnlyGpu(connection.forced == Transport.CUDA_IPC);
    if (device != Block.HOST) {
      String gpu = Device.at(device).uuid();
      if (hints.getOnlyGpu()) {
        hints.setGpu(gpu);
      } else if (connection.forced == null && !gpus.isEmpty() && !gpus.contains(gpu)) {
        fellBackToHost("no local volume has memory on the writer's GPU");
      } else if (connection.forced == null && !gpus.isEmpty()) {
        local.stream()
            .map(link -> link.whyUnmapped(gpu))
            .filter(cause -> !cause.isEmpty())
            .findFirst()
            .ifPresentOrElse(this::fellBackToHost, () -> hints.setGpu(gpu));
      }
    } else if (hints.getOnlyGpu()) {
      hints.setGpu(anyOf(gpus));
    }
    return hints.build();
  }

  private static String anyOf(List<String> gpus) {
    Optional<String> shared =
        Device.visible().stream()
            .sorted(Comparator.comparing(each -> !each.isInUse()))
            .map(Device::uuid)
            .filter(gpus::contains)
            .findFirst();
    return shared.orElseThrow(() ->
        new StoreException(
            ErrorCode.TRANSPORT_UNAVAILABLE,
            "cuda-ipc is forced, and no local volume has memory on a GPU that this process can use"));
  }

  private static String gpuOf(OpenReply opened) {
    return opened.getPiece().getHolders(0).getGpu();
  }

  private void fillAndSeal(OpenReply opened, Source source, Optional<RankChecksums> checksums) {
    PieceInfo piece = opened.getPiece();
    try (HolderConnection.Lease lease =
        connection.links.to(opened.getVolume()).lease(Call.PATIENCE, call)) {
      var reserve =
          ReserveRequest.newBuilder()
              .setLease(lease.ref)
              .setPiece(piece.getId())
              .setSizeBytes(piece.getSizeBytes())
              .setGpu(gpuOf(opened))
              .setAfterOrder(opened.getAfterOrder())
              .setWaitMillis(call.waitMillis());
      if (piece.getSizeBytes() == 0
          || connection.goesInline(piece.getSizeBytes(), !reserve.getGpu().isEmpty())) {
        byte[] bytes = new byte[(int) piece.getSizeBytes()];
        var movedBytes = new AtomicLong();
        source.fill(
            piece.getSkippedList(),
            checksums,
            load -> {
              load.unread().ifPresent(Unread::fillBuffer);
              connection.copier.packInto(bytes, load.copies());
              movedBytes.addAndGet(StridedCopies.sizeBytes(load.copies()));
            });
        var store =
            StoreRequest.newBuilder()
                .setReserve(reserve)
                .setData(ByteString.copyFrom(bytes))
                .setSeal(seal(lease, piece, checksums));
        lease.askUntilDeadline(getStoreMethod(), store.build());
        connection.meter.moved(Transport.GRPC, false, movedBytes.get());
      } else {
        Grant grant = lease.askUntilDeadline(getReserveMethod(), reserve.build());
        source.fill(
            piece.getSkippedList(),
            checksums,
            load -> {
              var transfer = new Transfer(connection, lease, grant, load.copies(), false, call);
              load.unread().ifPresent(transfer::readFirst);
              Transfer.runAll(List.of(transfer), connection.workers, call);
              transfer.throwIfFailed();
            });
        lease.askUntilDeadline(getSealMethod(), seal(lease, piece, checksums));
      }
      lease.endedByVolume();
    }
  }

  private SealRequest seal(
      HolderConnection.Lease lease, PieceInfo piece, Optional<RankChecksums> checksums) {
    var seal =
        SealRequest.newBuilder()
            .setLease(lease.ref)
            .setPiece(piece.getId())
            .setPutId(put.getId())
            .setDurable(options.durable);
    checksums.map(RankChecksums::toWire).ifPresent(seal::setChecksums);
    return seal.build();
  }
}
