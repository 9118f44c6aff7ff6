package io.torchstore.controller.rpc;

import static io.torchstore.protocol.Rpc.acknowledge;
import static io.torchstore.protocol.Rpc.answer;
import static java.util.concurrent.TimeUnit.MILLISECONDS;

import com.google.protobuf.ByteString;
import io.grpc.stub.StreamObserver;
import io.torchstore.controller.catalog.Catalog;
import io.torchstore.controller.catalog.KeyName;
import io.torchstore.controller.catalog.Outcome;
import io.torchstore.controller.catalog.Records;
import io.torchstore.controller.catalog.Version;
import io.torchstore.controller.copies.CopyDirectory;
import io.torchstore.controller.meters.Loads;
import io.torchstore.controller.meters.QueueMeters;
import io.torchstore.controller.raft.CatalogLog;
import io.torchstore.controller.watch.Watchers;
import io.torchstore.protocol.Limits;
import io.torchstore.protocol.Rpc;
import io.torchstore.protocol.StoreException;
import io.torchstore.protocol.layout.BlobId;
import io.torchstore.wire.AbandonRequest;
import io.torchstore.wire.BlobChunk;
import io.torchstore.wire.BlobProgress;
import io.torchstore.wire.ClientReport;
import io.torchstore.wire.ControllerGrpc;
import io.torchstore.wire.DeleteRequest;
import io.torchstore.wire.DescribeRequest;
import io.torchstore.wire.Done;
import io.torchstore.wire.DrainRequest;
import io.torchstore.wire.ErrorCode;
import io.torchstore.wire.GetBlobsRequest;
import io.torchstore.wire.GroupHeartbeat;
import io.torchstore.wire.HeartbeatReply;
import io.torchstore.wire.InspectRequest;
import io.torchstore.wire.Inspection;
import io.torchstore.wire.JoinRequest;
import io.torchstore.wire.Key;
import io.torchstore.wire.Keys;
import io.torchstore.wire.ListGroupsReply;
import io.torchstore.wire.ListKeysReply;
import io.torchstore.wire.ListKeysRequest;
import io.torchstore.wire.ListReadersReply;
import io.torchstore.wire.ListReadersRequest;
import io.torchstore.wire.ListVersionsReply;
import io.torchstore.wire.ListVersionsRequest;
import io.torchstore.wire.LocateRequest;
import io.torchstore.wire.Located;
import io.torchstore.wire.MeetReply;
import io.torchstore.wire.MeetRequest;
import io.torchstore.wire.OpenReply;
import io.torchstore.wire.OpenRequest;
import io.torchstore.wire.PinRequest;
import io.torchstore.wire.Put;
import io.torchstore.wire.PutRequest;
import io.torchstore.wire.QueueInfo;
import io.torchstore.wire.ReaderStatus;
import io.torchstore.wire.ResizeRequest;
import io.torchstore.wire.RetractRequest;
import io.torchstore.wire.Sequence;
import io.torchstore.wire.StoreInfo;
import io.torchstore.wire.StoreStatus;
import io.torchstore.wire.Stored;
import io.torchstore.wire.TakeRequest;
import io.torchstore.wire.Taken;
import io.torchstore.wire.UpdateTakeRequest;
import io.torchstore.wire.Values;
import io.torchstore.wire.VolumeStatus;
import io.torchstore.wire.WaitRequest;
import io.torchstore.wire.log.LogRecord;
import java.util.Optional;
import java.util.concurrent.CompletableFuture;
import java.util.stream.Stream;

/** The gRPC face of the catalog. Its calls block, and run on virtual threads. */
public final class ControllerEndpoint extends ControllerGrpc.ControllerImplBase {
  private final CatalogLog log;
  private final Watchers watchers;
  private final CopyDirectory copies;
  private final Loads loads;
  private final Operations operations;
  private final Heartbeats heartbeats;
  private final QueueCalls queues;

  public ControllerEndpoint(
      CatalogLog log,
      Watchers watchers,
      CopyDirectory copies,
      Operations operations,
      Loads loads,
      QueueMeters queueMeters) {
    this.operations = operations;
    this.log = log;
    this.watchers = watchers;
    this.copies = copies;
    this.loads = loads;
    heartbeats = new Heartbeats(log);
    queues = new QueueCalls(log, watchers, copies, queueMeters);
  }

  @Override
  public void ping(Done request, StreamObserver<Done> reply) {
    answer(reply, () -> request);
  }

  @Override
  public void describe(DescribeRequest request, StreamObserver<StoreInfo> reply) {
    answer(
        reply,
        () ->
            log.readLatest(catalog ->
                StoreInfo.newBuilder()
                    .setStoreId(catalog.storeId())
                    .setNowMillis(log.nowMillis())
                    .setFormat(catalog.format())
                    .setReplication(catalog.settings().replication())
                    .setKeepVersions(catalog.settings().keepVersions())
                    .addAllVolumes(
                        catalog.volumes().stream()
                            .map(each -> Replies.volume(catalog, each.id()))
                            .toList())
                    .build()));
  }

  @Override
  public void getStatus(DescribeRequest request, StreamObserver<StoreStatus> reply) {
    answer(reply, operations::status);
  }

  @Override
  public void drain(DrainRequest request, StreamObserver<VolumeStatus> reply) {
    answer(reply, () -> operations.drain(request));
  }

  @Override
  public void resize(ResizeRequest request, StreamObserver<Done> reply) {
    answer(reply, () -> operations.resize(request));
  }

  @Override
  public void putBlob(BlobChunk chunk, StreamObserver<BlobProgress> reply) {
    var id = new BlobId(chunk.getHash());
    answer(
        reply,
        () -> {
          if (!chunk.getData().isEmpty() && chunk.getOffset() == heldBytes(id)) {
            log.submit(LogRecord.newBuilder().setAddChunk(chunk));
          }
          return BlobProgress.newBuilder().setHeldBytes(heldBytes(id)).build();
        });
  }

  private long heldBytes(BlobId id) {
    return log.read(catalog -> catalog.blobBytesHeld(id));
  }

  @Override
  public void getBlobs(GetBlobsRequest request, StreamObserver<BlobChunk> reply) {
    try {
      // A leader that has been replaced would call a new blob missing.
      log.readLatest(Catalog::storeId);
      for (ByteString hash : request.getHashesList()) {
        ByteString blob = log.read(catalog -> catalog.blob(new BlobId(hash)));
        for (int offset = 0; offset < blob.size(); offset += Limits.CHUNK_BYTES) {
          reply.onNext(
              BlobChunk.newBuilder()
                  .setHash(hash)
                  .setSizeBytes(blob.size())
                  .setOffset(offset)
                  .setData(
                      blob.substring(offset, Math.min(offset + Limits.CHUNK_BYTES, blob.size())))
                  .build());
        }
      }
      reply.onCompleted();
    } catch (StoreException refusal) {
      reply.onError(Rpc.toStatus(refusal));
    }
  }

  @Override
  public void open(OpenRequest request, StreamObserver<OpenReply> reply) {
    answer(
        reply,
        () -> {
          Put put = heartbeats.judge(request.getPut());
          Outcome.Opened opened = openPatiently(request.toBuilder().setPut(put).build());
          return log.read(catalog -> Replies.opened(catalog, put, opened));
        });
  }

  private Outcome.Opened openPatiently(OpenRequest request) {
    long giveUpAt = log.nowMillis() + request.getWaitMillis();
    while (true) {
      CompletableFuture<Boolean> wayMade = watchers.nextWayMade();
      try {
        return (Outcome.Opened) log.submit(LogRecord.newBuilder().setOpen(request));
      } catch (StoreException refusal) {
        long left = giveUpAt - log.nowMillis();
        if (refusal.patience().isZero()
            || left <= 0
            || !wayMade.copy().completeOnTimeout(false, left, MILLISECONDS).join()) {
          throw refusal;
        }
      }
    }
  }

  @Override
  public void abandon(AbandonRequest request, StreamObserver<Done> reply) {
    acknowledge(
        reply,
        () -> {
          // Only a put that is counted can fail its version without having joined it.
          Put put =
              request.getPut().hasStep() ? request.getPut() : heartbeats.judge(request.getPut());
          log.submit(LogRecord.newBuilder().setAbandon(request.toBuilder().setPut(put)));
        });
  }

  @Override
  public void heartbeat(Put request, StreamObserver<HeartbeatReply> reply) {
    answer(
        reply, () -> HeartbeatReply.newBuilder().setRanksAwaited(heartbeats.hear(request)).build());
  }

  @Override
  public void retract(RetractRequest request, StreamObserver<Done> reply) {
    acknowledge(reply, () -> log.submit(LogRecord.newBuilder().setRetract(request)));
  }

  @Override
  public void locate(LocateRequest request, StreamObserver<Located> reply) {
    answer(reply, () -> operations.locate(request));
  }

  @Override
  public void locateAll(Keys request, StreamObserver<Values> reply) {
    answer(reply, () -> operations.locateAll(request));
  }

  @Override
  public void settle(Sequence request, StreamObserver<Stored> reply) {
    answer(
        reply,
        () -> {
          var nothing = PutRequest.newBuilder().setSequence(request);
          var stored = (Outcome.Stored) log.submit(LogRecord.newBuilder().setStore(nothing));
          return log.read(catalog -> Replies.stored(catalog, stored));
        });
  }

  @Override
  public void take(TakeRequest request, StreamObserver<Taken> reply) {
    answer(reply, () -> queues.take(request));
  }

  @Override
  public void updateTake(UpdateTakeRequest request, StreamObserver<Done> reply) {
    acknowledge(reply, () -> log.submit(LogRecord.newBuilder().setUpdateTake(request)));
  }

  @Override
  public void describeQueue(Key request, StreamObserver<QueueInfo> reply) {
    answer(reply, () -> queues.describe(request));
  }

  @Override
  public void inspect(InspectRequest request, StreamObserver<Inspection> reply) {
    answer(reply, () -> operations.inspect(request));
  }

  @Override
  public void wait(WaitRequest request, StreamObserver<Located> reply) {
    answer(
        reply,
        () ->
            Stream.generate(() -> awaitNext(request))
                .flatMap(Optional::stream)
                .findFirst()
                .orElseThrow());
  }

  /** Empty if the version went again before it could be located. */
  private Optional<Located> awaitNext(WaitRequest request) {
    var next = new CompletableFuture<Version>();
    Runnable withdraw = log.readLatest(catalog -> subscribe(catalog, request, next));
    Waits.onCallEnd(() -> {
      withdraw.run();
      next.completeExceptionally(
          new StoreException(ErrorCode.DEADLINE_EXCEEDED, "no newer version came in time"));
    });
    Version version = StoreException.join(next);
    return log.read(catalog ->
        Optional.of(version)
            .filter(_ -> catalog.hasPiece(version.pieces().getFirst().id()))
            .map(_ -> Replies.asNewest(catalog, copies, version)));
  }

  private Runnable subscribe(
      Catalog catalog, WaitRequest request, CompletableFuture<Version> next) {
    KeyName key = Records.key(request.getKey());
    catalog.checkStoreId(request.getStoreId());
    catalog
        .newest(key)
        .map(newest -> Replies.orSurvivor(catalog, copies, newest))
        .filter(newest -> newest.number() > request.getAfter())
        .ifPresent(next::complete);
    return watchers.awaitVersion(key, request.getAfter(), next::complete);
  }

  @Override
  public void listVersions(ListVersionsRequest request, StreamObserver<ListVersionsReply> reply) {
    answer(reply, () -> operations.versions(request.getKey()));
  }

  @Override
  public void listKeys(ListKeysRequest request, StreamObserver<ListKeysReply> reply) {
    answer(reply, () -> operations.keys(request));
  }

  @Override
  public void delete(DeleteRequest request, StreamObserver<Done> reply) {
    answer(reply, () -> operations.delete(request));
  }

  @Override
  public void pin(PinRequest request, StreamObserver<Done> reply) {
    answer(reply, () -> operations.pin(request));
  }

  @Override
  public void meet(MeetRequest request, StreamObserver<MeetReply> reply) {
    answer(reply, () -> operations.groups.meet(request));
  }

  @Override
  public void join(JoinRequest request, StreamObserver<MeetReply> reply) {
    answer(reply, () -> operations.groups.join(request));
  }

  @Override
  public void attend(GroupHeartbeat request, StreamObserver<Done> reply) {
    acknowledge(reply, () -> operations.groups.attend(request));
  }

  @Override
  public void listGroups(DescribeRequest request, StreamObserver<ListGroupsReply> reply) {
    answer(reply, operations.groups::list);
  }

  @Override
  public void reportReader(ReaderStatus request, StreamObserver<Done> reply) {
    acknowledge(reply, () -> operations.readers.report(request));
  }

  @Override
  public void listReaders(ListReadersRequest request, StreamObserver<ListReadersReply> reply) {
    answer(reply, () -> operations.readers.list(request));
  }

  @Override
  public void report(ClientReport request, StreamObserver<Done> reply) {
    acknowledge(reply, () -> loads.take(request));
  }
}
