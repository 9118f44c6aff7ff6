package io.torchstore.controller.rpc;

import static io.torchstore.protocol.Rpc.acknowledge;
import static io.torchstore.protocol.Rpc.answer;
import static java.util.concurrent.TimeUnit.MILLISECONDS;

import com.google.protobuf.ByteString;
import io.grpc.Context;
import io.grpc.stub.StreamObserver;
import io.torchstore.controller.catalog.Catalog;
import io.torchstore.controller.catalog.KeyName;
import io.torchstore.controller.catalog.Outcome;
import io.torchstore.controller.catalog.Version;
import io.torchstore.controller.copies.Copies;
import io.torchstore.controller.meeting.Meetings;
import io.torchstore.controller.raft.CatalogLog;
import io.torchstore.controller.raft.Records;
import io.torchstore.controller.watch.Watchers;
import io.torchstore.protocol.Limits;
import io.torchstore.protocol.Rpc;
import io.torchstore.protocol.StoreException;
import io.torchstore.protocol.layout.BlobId;
import io.torchstore.wire.AbandonRequest;
import io.torchstore.wire.BlobChunk;
import io.torchstore.wire.BlobProgress;
import io.torchstore.wire.ControllerGrpc;
import io.torchstore.wire.DeleteRequest;
import io.torchstore.wire.DescribeRequest;
import io.torchstore.wire.Done;
import io.torchstore.wire.ErrorCode;
import io.torchstore.wire.GetBlobsRequest;
import io.torchstore.wire.ListKeysReply;
import io.torchstore.wire.ListKeysRequest;
import io.torchstore.wire.ListVersionsReply;
import io.torchstore.wire.ListVersionsRequest;
import io.torchstore.wire.LocateRequest;
import io.torchstore.wire.Located;
import io.torchstore.wire.MeetReply;
import io.torchstore.wire.MeetRequest;
import io.torchstore.wire.OpenReply;
import io.torchstore.wire.OpenRequest;
import io.torchstore.wire.PinRequest;
import io.torchstore.wire.RetractRequest;
import io.torchstore.wire.StoreInfo;
import io.torchstore.wire.WaitRequest;
import io.torchstore.wire.log.LogRecord;
import java.util.List;
import java.util.Optional;
import java.util.OptionalLong;
import java.util.concurrent.CompletableFuture;
import java.util.concurrent.CompletionException;

/** The gRPC face of the catalog. Its calls block, and run on virtual threads. */
public final class ControllerEndpoint extends ControllerGrpc.ControllerImplBase {
  private static final int PAGE_KEYS = 2000;

  private final CatalogLog log;
  private final Watchers watchers;
  private final Copies copies;
  private final Meetings meetings = new Meetings();

  public ControllerEndpoint(CatalogLog log, Watchers watchers, Copies copies) {
    this.log = log;
    this.watchers = watchers;
    this.copies = copies;
  }

  @Override
  public void describe(DescribeRequest request, StreamObserver<StoreInfo> reply) {
    answer(
        reply,
        () ->
            log.read(catalog ->
                StoreInfo.newBuilder()
                    .setStoreId(catalog.storeId())
                    .setNowMillis(log.nowMillis())
                    .addAllVolumes(
                        catalog.volumes().stream()
                            .map(each -> Replies.volume(catalog, each.id()))
                            .toList())
                    .build()));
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
          Outcome.Opened opened = openPatiently(request);
          return log.read(catalog -> Replies.opened(catalog, opened));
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
    acknowledge(reply, () -> log.submit(LogRecord.newBuilder().setAbandon(request)));
  }

  @Override
  public void retract(RetractRequest request, StreamObserver<Done> reply) {
    acknowledge(reply, () -> log.submit(LogRecord.newBuilder().setRetract(request)));
  }

  @Override
  public void locate(LocateRequest request, StreamObserver<Located> reply) {
    OptionalLong number =
        request.hasVersion() ? OptionalLong.of(request.getVersion()) : OptionalLong.empty();
    answer(
        reply,
        () ->
            log.read(catalog ->
                Replies.located(
                    catalog, copies, catalog.locate(Records.key(request.getKey()), number))));
  }

  @Override
  public void wait(WaitRequest request, StreamObserver<Located> reply) {
    answer(
        reply,
        () -> {
          var next = new CompletableFuture<Version>();
          Runnable withdraw = log.read(catalog -> subscribe(catalog, request, next));
          onCallEnd(() -> {
            withdraw.run();
            next.completeExceptionally(
                new StoreException(ErrorCode.DEADLINE_EXCEEDED, "no newer version came in time"));
          });
          Version version = join(next);
          return log.read(catalog -> Replies.located(catalog, copies, version));
        });
  }

  private Runnable subscribe(
      Catalog catalog, WaitRequest request, CompletableFuture<Version> next) {
    KeyName key = Records.key(request.getKey());
    catalog.checkStoreId(request.getStoreId());
    catalog
        .newest(key)
        .filter(newest -> newest.number() > request.getAfter())
        .ifPresent(next::complete);
    return watchers.awaitVersion(key, request.getAfter(), next::complete);
  }

  @Override
  public void listVersions(ListVersionsRequest request, StreamObserver<ListVersionsReply> reply) {
    answer(
        reply,
        () -> {
          KeyName key = Records.key(request.getKey());
          return log.read(catalog ->
              ListVersionsReply.newBuilder()
                  .addAllVersions(catalog.versions(key).stream().map(Replies::version).toList())
                  .setExists(catalog.newest(key).isPresent())
                  .build());
        });
  }

  @Override
  public void listKeys(ListKeysRequest request, StreamObserver<ListKeysReply> reply) {
    Optional<String> prefix = Optional.of(request.getPrefix()).filter(_ -> request.hasPrefix());
    Optional<String> after = Optional.of(request.getAfter()).filter(_ -> request.hasAfter());
    answer(
        reply,
        () -> {
          List<String> names =
              log.read(catalog -> catalog.keys(request.getSpace(), prefix, after, PAGE_KEYS));
          return ListKeysReply.newBuilder()
              .addAllNames(names)
              .setMore(names.size() == PAGE_KEYS)
              .build();
        });
  }

  @Override
  public void delete(DeleteRequest request, StreamObserver<Done> reply) {
    acknowledge(reply, () -> log.submit(LogRecord.newBuilder().setDelete(request)));
  }

  @Override
  public void pin(PinRequest request, StreamObserver<Done> reply) {
    acknowledge(reply, () -> log.submit(LogRecord.newBuilder().setPin(request)));
  }

  @Override
  public void meet(MeetRequest request, StreamObserver<MeetReply> reply) {
    answer(
        reply,
        () -> {
          Limits.check(
              "the size of a rank's word", request.getWord().size(), Limits.MEETING_WORD_BYTES);
          Meetings.Seat seat =
              meetings.join(
                  Records.key(request.getKey()),
                  request.getTopic(),
                  Records.member(request.getMember()),
                  request.getWord());
          onCallEnd(seat::leave);
          boolean held =
              seat.words()
                  .handle((_, _) -> true)
                  .completeOnTimeout(false, request.getWaitMillis(), MILLISECONDS)
                  .join();
          if (!held) {
            seat.leave();
          }
          return MeetReply.newBuilder().addAllWords(join(seat.words())).build();
        });
  }

  /** Runs when the call is answered, cancelled or past its deadline. */
  static void onCallEnd(Runnable action) {
    Context.current().addListener(_ -> action.run(), Runnable::run);
  }

  private static <T> T join(CompletableFuture<T> future) {
    try {
      return future.join();
    } catch (CompletionException failure) {
      throw failure.getCause() instanceof StoreException refusal ? refusal : failure;
    }
  }
}
