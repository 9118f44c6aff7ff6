package io.torchstore.controller.rpc;

import com.google.common.base.Ticker;
import io.micrometer.core.instrument.MeterRegistry;
import io.torchstore.controller.catalog.Catalog;
import io.torchstore.controller.catalog.KeyName;
import io.torchstore.controller.catalog.Records;
import io.torchstore.controller.catalog.Version;
import io.torchstore.controller.meters.Loads;
import io.torchstore.controller.meters.ReaderMeters;
import io.torchstore.controller.raft.CatalogLog;
import io.torchstore.controller.readers.Readers;
import io.torchstore.protocol.StoreException;
import io.torchstore.wire.ErrorCode;
import io.torchstore.wire.ListReadersReply;
import io.torchstore.wire.ListReadersRequest;
import io.torchstore.wire.ReaderInfo;
import io.torchstore.wire.ReaderStatus;
import java.util.List;
import java.util.OptionalLong;
import java.util.concurrent.CompletableFuture;

/** The calls on subscribers. */
public final class ReaderCalls {
  private record History(CatalogLog log, Loads loads) implements Readers.History {
    @Override
    public List<Version> versions(KeyName key) {
      return log.read(catalog -> catalog.versions(key));
    }

    @Override
    public OptionalLong committedNanos(long version) {
      return loads.committedNanos(version);
    }
  }

  private final CatalogLog log;
  private final Readers readers;

  public ReaderCalls(CatalogLog log, Loads loads, MeterRegistry meters) {
    this.log = log;
    readers = new ReaderMeters(meters, new History(log, loads), Ticker.systemTicker()).readers;
  }

  void report(ReaderStatus status) {
    boolean isOfThisStore = status.getStoreId().equals(log.read(Catalog::storeId));
    var kept = status.toBuilder().clearStoreId();
    readers.report((isOfThisStore ? kept : kept.clearVersion().clearStep()).build());
  }

  /** Only a gRPC call may ask for a count, since it then waits. */
  public ListReadersReply list(ListReadersRequest request) {
    Records.key(request.getKey());
    var ended = new CompletableFuture<Boolean>();
    if (request.getCount() != 0) {
      Waits.onCallEnd(() -> ended.complete(true));
    }
    while (!ended.isDone()) {
      CompletableFuture<Boolean> reported = readers.nextReport();
      List<ReaderInfo> found = readers.list(request);
      if (found.size() >= Integer.toUnsignedLong(request.getCount())) {
        return ListReadersReply.newBuilder().addAllReaders(found).build();
      }
      CompletableFuture.anyOf(reported, ended).join();
    }
    throw new StoreException(ErrorCode.DEADLINE_EXCEEDED, "too few readers hold it");
  }
}
