package io.torchstore.controller.raft;

import com.google.protobuf.InvalidProtocolBufferException;
import io.torchstore.controller.catalog.Catalog;
import io.torchstore.controller.catalog.Outcome;
import io.torchstore.wire.log.LogRecord;
import java.util.concurrent.CompletableFuture;
import java.util.function.Function;
import java.util.function.LongConsumer;
import org.apache.ratis.proto.RaftProtos.LogEntryProto;
import org.apache.ratis.protocol.Message;
import org.apache.ratis.statemachine.TransactionContext;
import org.apache.ratis.statemachine.impl.BaseStateMachine;
import org.apache.ratis.thirdparty.com.google.protobuf.ByteString;

/** Feeds committed log entries to the catalog. Owns the lock that readers share with it. */
final class CatalogMachine extends BaseStateMachine {
  /** Requests are submitted on the leader itself, so a reply is never serialized. */
  record Applied(Outcome outcome) implements Message {
    @Override
    public ByteString getContent() {
      return ByteString.EMPTY;
    }
  }

  final CompletableFuture<Boolean> leading = new CompletableFuture<>();
  private final Object lock = new Object();
  private final Catalog catalog;
  private final LongConsumer nextDeadline;

  CatalogMachine(Catalog catalog, LongConsumer nextDeadline) {
    this.catalog = catalog;
    this.nextDeadline = nextDeadline;
  }

  @Override
  public CompletableFuture<Message> applyTransaction(TransactionContext transaction) {
    LogEntryProto entry = transaction.getLogEntry();
    LogRecord record;
    try {
      record =
          LogRecord.parseFrom(entry.getStateMachineLogEntry().getLogData().asReadOnlyByteBuffer());
    } catch (InvalidProtocolBufferException corrupt) {
      throw new IllegalStateException("log entry " + entry.getIndex() + " is corrupt", corrupt);
    }
    synchronized (lock) {
      Outcome outcome = catalog.apply(Records.command(record), record.getTimeMillis());
      updateLastAppliedTermIndex(entry.getTerm(), entry.getIndex());
      nextDeadline.accept(catalog.nextDeadlineMillis());
      return CompletableFuture.completedFuture(new Applied(outcome));
    }
  }

  <T> T read(Function<Catalog, T> query) {
    synchronized (lock) {
      return query.apply(catalog);
    }
  }

  @Override
  public void notifyLeaderReady() {
    leading.complete(true);
  }

  /**
   * Lets Ratis purge what has been applied. The only member's log ends with its process, so nothing
   * replays it and there is no state to save.
   */
  @Override
  public long takeSnapshot() {
    return getLastAppliedTermIndex().getIndex();
  }
}
