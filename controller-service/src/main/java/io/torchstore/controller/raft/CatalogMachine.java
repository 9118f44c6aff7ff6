package io.torchstore.controller.raft;

import static java.util.Objects.requireNonNull;

import io.torchstore.controller.catalog.Catalog;
import io.torchstore.controller.catalog.Changes;
import io.torchstore.controller.catalog.Outcome;
import io.torchstore.controller.catalog.Records;
import io.torchstore.controller.catalog.SnapshotWriter;
import io.torchstore.protocol.StoreException;
import io.torchstore.wire.ErrorCode;
import io.torchstore.wire.log.LogRecord;
import java.io.IOException;
import java.nio.file.Files;
import java.nio.file.Path;
import java.util.ArrayList;
import java.util.Collection;
import java.util.List;
import java.util.Optional;
import java.util.concurrent.CompletableFuture;
import java.util.concurrent.Semaphore;
import java.util.function.Function;
import java.util.function.LongConsumer;
import org.apache.ratis.proto.RaftProtos.LogEntryProto;
import org.apache.ratis.proto.RaftProtos.RoleInfoProto;
import org.apache.ratis.protocol.Message;
import org.apache.ratis.protocol.RaftGroupId;
import org.apache.ratis.protocol.RaftGroupMemberId;
import org.apache.ratis.protocol.RaftPeerId;
import org.apache.ratis.server.RaftServer;
import org.apache.ratis.server.storage.RaftStorage;
import org.apache.ratis.statemachine.StateMachineStorage;
import org.apache.ratis.statemachine.TransactionContext;
import org.apache.ratis.statemachine.impl.BaseStateMachine;
import org.apache.ratis.statemachine.impl.SingleFileSnapshotInfo;
import org.apache.ratis.thirdparty.com.google.protobuf.ByteString;
import org.apache.ratis.util.LifeCycle;
import org.jspecify.annotations.Nullable;
import org.slf4j.Logger;
import org.slf4j.LoggerFactory;

/**
 * Feeds committed log entries to the catalog, and saves and restores it. Owns the catalog, and the
 * lock that readers share with it.
 */
final class CatalogMachine extends BaseStateMachine {
  private static final Logger LOG = LoggerFactory.getLogger(CatalogMachine.class);
  private static final long LEAST_BYTES_BETWEEN_SNAPSHOTS = 2 << 20;

  /** Besides its record, so that many small entries count for the time that they take to replay. */
  private static final int ENTRY_BYTES = 256;

  /** Requests are submitted on the leader itself, so a reply is never serialized. */
  record Applied(Outcome outcome) implements Message {
    @Override
    public ByteString getContent() {
      return ByteString.EMPTY;
    }
  }

  /** How a record changes a catalog. */
  interface Rules {
    Rules OF_THIS_RELEASE =
        (catalog, record) ->
            catalog.apply(Records.command(record, catalog.format()), record.getTimeMillis());

    Outcome apply(Catalog catalog, LogRecord record);
  }

  /** Gains a permit when the leader may have changed. */
  final Semaphore news = new Semaphore(0);

  /** Completes with the reason why this member can apply no more. */
  final CompletableFuture<Throwable> broken = new CompletableFuture<>();

  /** The catalog's, for a change that must not wait for the lock before it is queued. */
  volatile int format = 1;

  volatile LongConsumer onNextDeadline = _ -> {};
  volatile Runnable onSnapshotDue = () -> {};

  private final Object lock = new Object();
  private final Snapshots snapshots = new Snapshots();
  private final HeldChanges held = new HeldChanges();

  /** What has been applied since the last snapshot, from which the catalog can be made again. */
  private final List<LogEntryProto> sinceSnapshot = new ArrayList<>();

  /** Held while a snapshot is written, for which {@link #lock} is taken only now and then. */
  private final Object saving = new Object();

  private final Rules rules;
  private final Changes changes;
  private final MemberFile file;
  private Catalog catalog;
  private volatile long snapshotBytes;
  private long bytesSinceSnapshot;
  private long appliedWithoutLog;
  private volatile boolean paused;
  private volatile boolean isSavedAhead;

  CatalogMachine(Rules rules, Changes changes, MemberFile file) {
    this.rules = rules;
    this.changes = changes;
    this.file = file;
    catalog = new Catalog(held);
  }

  @Override
  public void initialize(RaftServer server, RaftGroupId group, RaftStorage storage)
      throws IOException {
    super.initialize(server, group, storage);
    snapshots.init(storage);
    restore();
  }

  @Override
  public StateMachineStorage getStateMachineStorage() {
    return snapshots;
  }

  @Override
  public CompletableFuture<Message> applyTransaction(TransactionContext transaction) {
    LogEntryProto entry = transaction.getLogEntry();
    try {
      return CompletableFuture.completedFuture(new Applied(apply(entry)));
    } catch (IOException | RuntimeException failure) {
      broken.complete(failure);
      throw new IllegalStateException("cannot apply entry " + entry.getIndex(), failure);
    }
  }

  private Outcome apply(LogEntryProto entry) throws IOException {
    LogRecord record = recordOf(entry);
    Formats.check(record.getFormat(), "an entry");
    synchronized (lock) {
      Outcome outcome;
      try {
        outcome = rules.apply(catalog, record);
      } catch (RuntimeException defect) {
        return skip(entry, record, defect);
      }
      sinceSnapshot.add(entry);
      noteStoreId();
      updateLastAppliedTermIndex(entry.getTerm(), entry.getIndex());
      announce();
      // Saving then costs a fixed share of the time, however large the catalog is.
      bytesSinceSnapshot += record.getSerializedSize() + ENTRY_BYTES;
      if (bytesSinceSnapshot > Math.max(LEAST_BYTES_BETWEEN_SNAPSHOTS, snapshotBytes)) {
        bytesSinceSnapshot = 0;
        onSnapshotDue.run();
      }
      return outcome;
    }
  }

  /** For a lone controller whose log nothing would replay, and which therefore keeps none. */
  Outcome applyWithoutLog(LogRecord record) {
    synchronized (lock) {
      if (broken.isDone()) {
        throw new StoreException(ErrorCode.UNAVAILABLE, "the controller is stopping");
      }
      try {
        Outcome outcome = rules.apply(catalog, record);
        appliedWithoutLog++;
        announce();
        return outcome;
      } catch (RuntimeException defect) {
        broken.complete(defect);
        throw new StoreException(ErrorCode.UNAVAILABLE, "the controller is stopping: " + defect);
      }
    }
  }

  long appliedWithoutLog() {
    return read(_ -> appliedWithoutLog);
  }

  private void announce() {
    format = catalog.format();
    held.tell(changes);
    onNextDeadline.accept(catalog.nextDeadlineMillis());
  }

  private static LogRecord recordOf(LogEntryProto entry) throws IOException {
    return LogRecord.parseFrom(entry.getStateMachineLogEntry().getLogData().asReadOnlyByteBuffer());
  }

  /**
   * Undoes a record that met a defect, as every member does, at every replay. To stop would stop
   * them all for good, and to go on from half a change would corrupt the catalog.
   */
  private Outcome skip(LogEntryProto entry, LogRecord record, RuntimeException defect)
      throws IOException {
    LOG.error(
        "Entry {} of the log ({}) met a defect, and is left out.",
        entry.getIndex(),
        record.getCommandCase(),
        defect);
    catalog = load(snapshots.getLatestSnapshot());
    held.discard();
    for (LogEntryProto earlier : sinceSnapshot) {
      rules.apply(catalog, recordOf(earlier));
      held.discard();
    }
    updateLastAppliedTermIndex(entry.getTerm(), entry.getIndex());
    // A release without the defect must not replay it.
    onSnapshotDue.run();
    return new Outcome.Refused(
        new StoreException(
            ErrorCode.ERROR_CODE_UNSPECIFIED,
            "the request met a defect in the controller, and changed nothing: " + defect));
  }

  private void noteStoreId() throws IOException {
    if (!file.storeId().equals(catalog.storeId())) {
      file.name(catalog.storeId());
    }
  }

  <T> T read(Function<Catalog, T> query) {
    synchronized (lock) {
      return query.apply(catalog);
    }
  }

  /** Writes a snapshot beside the commands, and then has {@code tellRatis} take it. */
  void saveAhead(Runnable tellRatis) throws IOException {
    save();
    isSavedAhead = true;
    try {
      tellRatis.run();
    } finally {
      isSavedAhead = false;
    }
  }

  /** Lets Ratis purge its log. No command is applied meanwhile, which suits only a planned stop. */
  @Override
  public long takeSnapshot() throws IOException {
    if (!isSavedAhead) {
      save();
    }
    long index = requireNonNull(snapshots.refresh()).getIndex();
    synchronized (lock) {
      sinceSnapshot.removeIf(entry -> entry.getIndex() <= index);
    }
    return index;
  }

  private void save() throws IOException {
    record Begun(SnapshotWriter writer, int format, Path file) {}
    synchronized (saving) {
      Begun begun =
          read(now ->
              new Begun(
                  new SnapshotWriter(now),
                  now.format(),
                  snapshots.fileFor(getLastAppliedTermIndex())));
      try {
        SnapshotFile.write(
            begun.format,
            out -> {
              Optional<SnapshotWriter.Step> step = read(_ -> begun.writer.next());
              for (; step.isPresent(); step = read(_ -> begun.writer.next())) {
                step.get().write(out);
              }
            },
            begun.file);
      } finally {
        synchronized (lock) {
          begun.writer.close();
        }
      }
      snapshotBytes = Files.size(begun.file);
    }
  }

  /** Ratis calls it when a snapshot has come from the leader. */
  @Override
  public void pause() {
    paused = true;
  }

  @Override
  public LifeCycle.State getLifeCycleState() {
    return paused ? LifeCycle.State.PAUSED : LifeCycle.State.RUNNING;
  }

  @Override
  public void reinitialize() throws IOException {
    try {
      restore();
    } catch (IOException | RuntimeException failure) {
      // Ratis would close the member and tell nobody.
      broken.complete(failure);
      throw failure;
    }
    paused = false;
  }

  private void restore() throws IOException {
    SingleFileSnapshotInfo latest = snapshots.refresh();
    if (latest == null) {
      return;
    }
    Path saved = latest.getFile().getPath();
    // Ratis does not, for one that it has received.
    Formats.sync(saved);
    synchronized (lock) {
      catalog = load(latest);
      format = catalog.format();
      sinceSnapshot.clear();
      noteStoreId();
      setLastAppliedTermIndex(latest.getTermIndex());
      snapshotBytes = Files.size(saved);
      bytesSinceSnapshot = 0;
    }
  }

  private Catalog load(@Nullable SingleFileSnapshotInfo snapshot) throws IOException {
    var loaded = new Catalog(held);
    if (snapshot != null) {
      SnapshotFile.read(snapshot.getFile().getPath(), loaded);
    }
    return loaded;
  }

  @Override
  public void notifyLeaderChanged(RaftGroupMemberId member, RaftPeerId leader) {
    news.release();
  }

  @Override
  public void notifyLeaderReady() {
    news.release();
  }

  @Override
  public void notifyNotLeader(Collection<TransactionContext> pending) {
    news.release();
  }

  @Override
  public void notifyLogFailed(Throwable cause, LogEntryProto entry) {
    broken.complete(cause);
  }

  @Override
  public void notifyServerShutdown(RoleInfoProto role, boolean wholeServer) {
    broken.complete(new ShutDown());
  }

  static final class ShutDown extends Exception {
    private static final long serialVersionUID = 1;

    ShutDown() {
      super(
          "Ratis has shut this controller down, as it does when one has left its group by a resize. Start it again only if the group is to grow.");
    }
  }
}
