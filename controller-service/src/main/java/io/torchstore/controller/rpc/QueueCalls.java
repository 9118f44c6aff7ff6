package io.torchstore.controller.rpc;

import static java.util.concurrent.TimeUnit.MILLISECONDS;

import io.torchstore.controller.catalog.Catalog;
import io.torchstore.controller.catalog.KeyName;
import io.torchstore.controller.catalog.Outcome;
import io.torchstore.controller.catalog.Piece;
import io.torchstore.controller.catalog.QueueStats;
import io.torchstore.controller.catalog.Records;
import io.torchstore.controller.copies.CopyDirectory;
import io.torchstore.controller.meters.QueueMeters;
import io.torchstore.controller.raft.CatalogLog;
import io.torchstore.controller.watch.Watchers;
import io.torchstore.wire.Key;
import io.torchstore.wire.Located;
import io.torchstore.wire.QueueInfo;
import io.torchstore.wire.TakeRequest;
import io.torchstore.wire.Taken;
import io.torchstore.wire.log.LogRecord;
import java.util.ArrayList;
import java.util.Optional;
import java.util.concurrent.CompletableFuture;

/** Answers the calls of queues. */
record QueueCalls(CatalogLog log, Watchers watchers, CopyDirectory copies, QueueMeters meters) {
  Taken take(TakeRequest request) {
    KeyName key = Records.key(request.getKey());
    meters.show(key);
    var came = new CompletableFuture<Boolean>();
    Optional<Runnable> waiting =
        log.read(catalog ->
            catalog.hasItemsFor(request.getId(), key)
                ? Optional.empty()
                : Optional.of(watchers.awaitVersion(key, 0, _ -> came.complete(true))));
    if (waiting.isPresent()) {
      try {
        // A leader that has been replaced would find none for ever.
        log.readLatest(Catalog::storeId);
        Waits.onCallEnd(() -> came.complete(false));
        came.completeOnTimeout(false, request.getWaitMillis(), MILLISECONDS).join();
      } finally {
        waiting.get().run();
      }
      return Taken.getDefaultInstance();
    }
    var taken = (Outcome.Taken) log.submit(LogRecord.newBuilder().setTake(request));
    var reply = Taken.newBuilder();
    var pieces = new ArrayList<Piece>();
    for (Outcome.Taken.Item item : taken.items()) {
      if (pieces.isEmpty() || pieces.getLast().id() != item.piece().id()) {
        pieces.add(item.piece());
      }
      reply
          .addItemsBuilder()
          .setPiece(pieces.size() - 1)
          .setOffset(item.offset())
          .setSizeBytes(item.sizeBytes());
    }
    return reply
        .setLocated(log.<Located.Builder>read(catalog -> Replies.placed(catalog, copies, pieces)))
        .build();
  }

  QueueInfo describe(Key named) {
    KeyName key = Records.key(named);
    QueueStats stats =
        log.readLatest(catalog -> {
          Records.checkHasQueues(catalog.format());
          catalog.checkIsNoValue(key);
          return catalog.queue(key);
        });
    return Replies.queue(stats)
        .setLabel(QueueMeters.label(key))
        .setAgeMillis(stats.ageMillis(log.nowMillis()))
        .build();
  }
}
