package io.torchstore.controller.raft;

import static java.util.concurrent.TimeUnit.MILLISECONDS;

import com.google.common.base.Throwables;
import io.grpc.BindableService;
import io.micrometer.core.instrument.MeterRegistry;
import io.torchstore.controller.catalog.Catalog;
import io.torchstore.controller.catalog.Changes;
import io.torchstore.controller.catalog.Outcome;
import io.torchstore.controller.catalog.Records;
import io.torchstore.controller.catalog.Settings;
import io.torchstore.protocol.StoreException;
import io.torchstore.protocol.access.Credentials;
import io.torchstore.wire.ControllerStatus;
import io.torchstore.wire.ControllerStatus.State;
import io.torchstore.wire.Done;
import io.torchstore.wire.ErrorCode;
import io.torchstore.wire.log.LogRecord;
import io.torchstore.wire.log.Standing;
import io.torchstore.wire.log.Start;
import java.io.IOException;
import java.io.UncheckedIOException;
import java.time.Duration;
import java.time.InstantSource;
import java.util.ArrayDeque;
import java.util.ArrayList;
import java.util.Comparator;
import java.util.Deque;
import java.util.List;
import java.util.Map;
import java.util.UUID;
import java.util.concurrent.Callable;
import java.util.concurrent.CompletableFuture;
import java.util.concurrent.ExecutionException;
import java.util.concurrent.Semaphore;
import java.util.function.Consumer;
import java.util.function.Function;
import org.slf4j.Logger;
import org.slf4j.LoggerFactory;

/** The catalog behind this member of a Ratis group: the only way to change it or to read it. */
public final class CatalogLog implements AutoCloseable {
  private static final Logger LOG = LoggerFactory.getLogger(CatalogLog.class);

  /** Ratis does not say when a follower gives its leader up. */
  private static final long LOOK_MILLIS = 100;

  /** About the longest that an election takes. */
  private static final Duration ELECTION = Duration.ofSeconds(2);

  private static final Duration FORMAT_POLL = Duration.ofSeconds(1);

  private final LogSettings settings;
  private final InstantSource clock = InstantSource.system();
  private final Deque<AutoCloseable> toClose = new ArrayDeque<>();
  private final MemberFile file;
  private final Peers peers;
  private final CatalogMachine machine;
  private final RatisMember member;
  private final Start start;
  private final Leadership leadership;
  private final Succession succession;
  private final Quorum quorum;
  private final Resizer resizer;
  private final RaftMeters meters;
  private final CompletableFuture<Boolean> joined = new CompletableFuture<>();
  private final Semaphore snapshotsDue = new Semaphore(0);
  private volatile boolean closed;

  /** A lone member leads by the time that this returns. {@code rules} hold while it does. */
  public CatalogLog(
      LogSettings settings,
      Settings rules,
      Changes changes,
      Credentials credentials,
      MeterRegistry registry) {
    this(settings, rules, CatalogMachine.Rules.OF_THIS_RELEASE, changes, credentials, registry);
  }

  CatalogLog(
      LogSettings settings,
      Settings rules,
      CatalogMachine.Rules deciding,
      Changes changes,
      Credentials credentials,
      MeterRegistry registry) {
    this.settings = settings;
    try {
      file = owning(new MemberFile(settings, RatisMember.folderOf(settings)));
      peers = owning(new Peers(settings, file, credentials));
      machine = new CatalogMachine(deciding, changes, file);
      member = owning(new RatisMember(settings, machine, peers));
    } catch (IOException | RuntimeException failure) {
      close();
      throw unusable(failure);
    }
    meters = new RaftMeters(member.division, machine::appliedWithoutLog, registry);
    quorum = new Quorum(settings.self(), member, peers);
    resizer = new Resizer(settings, file, member, peers);
    start = Records.start(UUID.randomUUID().toString(), rules);
    leadership = new Leadership(settings, member, peers, () -> commitStart(commonFormat()));
    succession = new Succession(settings, file, member, peers);
    toClose.push(() -> leadership.current().ifPresent(LeaderEpoch::end));
    Alarm alarm = owning(new Alarm(clock, this::tickIfLeading));
    machine.onNextDeadline = alarm::setFor;
    machine.onSnapshotDue = snapshotsDue::release;
    leadership.whenLeading(_ -> alarm.setFor(read(Catalog::nextDeadlineMillis)));
    inBackground(Thread.ofVirtual().name("leadership"), this::watchLeader);
    inBackground(Thread.ofVirtual().name("joining"), this::join);
    inBackground(Thread.ofVirtual().name("format"), this::raiseFormat);
    // It computes for seconds, and would keep a carrier from the calls' virtual threads.
    inBackground(Thread.ofPlatform().daemon().name("snapshots"), this::saveWhenDue);
    if (settings.isLone()
        && CompletableFuture.anyOf(joined, failure()).join() instanceof StoreException failure) {
      close();
      throw failure;
    }
  }

  private <T extends AutoCloseable> T owning(T part) {
    toClose.push(part);
    return part;
  }

  private void inBackground(Thread.Builder builder, Callable<?> work) {
    Thread thread =
        builder.start(() -> {
          try {
            work.call();
          } catch (Exception failure) {
            machine.broken.complete(failure);
          }
        });
    toClose.push(thread::interrupt);
  }

  private boolean watchLeader() throws IOException, InterruptedException {
    while (!settings.isLone() || leadership.current().isEmpty()) {
      if (machine.news.tryAcquire(LOOK_MILLIS, MILLISECONDS)) {
        machine.news.drainPermits();
      }
      resizer.record();
      leadership.look();
      succession.look();
    }
    return true;
  }

  private boolean saveWhenDue() throws InterruptedException {
    while (!closed) {
      snapshotsDue.acquire();
      snapshotsDue.drainPermits();
      try {
        machine.saveAhead(member::snapshot);
      } catch (IOException | UncheckedIOException failure) {
        member.couldNotSave(failure);
      }
    }
    return true;
  }

  private boolean join() throws IOException, InterruptedException, ExecutionException {
    new Joining(settings, file, peers, member, leadership).run();
    leadership.next().get();
    return joined.complete(true);
  }

  /** Turns this release's format on once every member runs a release that has it. */
  private boolean raiseFormat() throws InterruptedException {
    for (int format; (format = machine.format) < Records.FORMAT; ) {
      int common =
          leadership.current().filter(LeaderEpoch::isOwn).isPresent() ? commonFormat() : format;
      try {
        if (common > format) {
          commitStart(common);
          LOG.info("Every controller has format {}, which is now in use.", common);
        }
      } catch (StoreException _) {
        // The next leader does it.
      }
      Thread.sleep(FORMAT_POLL);
    }
    return true;
  }

  /** A member that does not answer may have none later than the catalog's. */
  private int commonFormat() {
    int inUse = machine.format;
    if (inUse == Records.FORMAT) {
      return inUse;
    }
    Map<Integer, Standing> standings = pollOthers();
    return standings.size() < peers.others().size()
        ? inUse
        : standings.values().stream()
            .mapToInt(standing -> Math.max(inUse, standing.getFormat()))
            .reduce(Records.FORMAT, Math::min);
  }

  private void commitStart(int format) {
    commit(LogRecord.newBuilder().setStart(start), format);
  }

  private StoreException unusable(Throwable failure) {
    Throwable cause = Throwables.getRootCause(failure);
    if (cause instanceof CatalogMachine.ShutDown) {
      return StoreException.invalid(String.valueOf(cause.getMessage()));
    }
    return StoreException.invalid(
        "cannot keep the catalog in %s: %s"
            .formatted(
                settings.folder(),
                cause.getClass() == IOException.class ? cause.getMessage() : cause));
  }

  /** Completes when this member has a vote and knows the leader. */
  public CompletableFuture<Boolean> joined() {
    return joined;
  }

  /** Completes if this member cannot go on, as when its disk is full. */
  public CompletableFuture<StoreException> failure() {
    return machine.broken.thenCompose(cause ->
        closed ? new CompletableFuture<>() : CompletableFuture.completedFuture(unusable(cause)));
  }

  /** What the other members call. */
  public BindableService endpoint() {
    return new RaftEndpoint(settings, file, member, peers, succession, this::tick);
  }

  public boolean isLone() {
    return settings.isLone();
  }

  /** Waits for the end of an election, and then refuses. */
  public LeaderEpoch epoch() {
    if (settings.self() >= file.members() && leadership.current().isEmpty()) {
      throw patiently(
          "the controller at %s %s"
              .formatted(
                  settings.members().get(settings.self()), Joining.whyOutside(settings, file)));
    }
    return leadership
        .await(ELECTION)
        .orElseThrow(() ->
            patiently(
                "the controllers have no leader. More than half of them must run and reach each other."));
  }

  /** Tells of each epoch of this member's own, from the current one on. */
  public void whenLeading(Consumer<LeaderEpoch> listener) {
    leadership.whenLeading(listener);
  }

  /** Logs a command and waits until it is applied. A refusal is thrown. */
  public Outcome submit(LogRecord.Builder command) {
    ownEpoch();
    return commit(command, machine.format);
  }

  private LeaderEpoch ownEpoch() {
    return leadership.current().filter(LeaderEpoch::isOwn).orElseThrow(CatalogLog::deposed);
  }

  public static StoreException deposed() {
    return patiently("the controllers' leader has changed");
  }

  private static StoreException patiently(String cause) {
    return new StoreException(ErrorCode.UNAVAILABLE, cause, StoreException.UNTIL_DEADLINE);
  }

  private Outcome commit(LogRecord.Builder command, int format) {
    LogRecord record = command.setTimeMillis(clock.millis()).setFormat(format).build();
    // What is past a limit is refused here, and never reaches the log.
    Records.check(record, format);
    long startNanos = System.nanoTime();
    Outcome outcome =
        settings.isReplayed() ? member.commit(record) : machine.applyWithoutLog(record);
    meters.committed(startNanos);
    return outcome.orThrow();
  }

  private void tick() {
    submit(LogRecord.newBuilder().setTick(Done.getDefaultInstance()));
  }

  private void tickIfLeading() {
    try {
      tick();
    } catch (StoreException _) {
      // The next command or the next epoch sets the alarm again.
    }
  }

  /**
   * Runs a query between commands, on what this member has applied. That includes any command that
   * the caller has submitted.
   */
  public <T> T read(Function<Catalog, T> query) {
    return machine.read(query);
  }

  /** As {@link #read}, and the query sees every command that any member has answered. */
  public <T> T readLatest(Function<Catalog, T> query) {
    if (!settings.isLone() && !quorum.confirms(ownEpoch().term)) {
      throw patiently("the controllers' leader cannot reach more than half of them");
    }
    return read(query);
  }

  /** The members as this one, their leader, finds them now. None if it is alone. */
  public List<ControllerStatus> members() {
    Map<Integer, Standing> standings = pollOthers();
    var members = new ArrayList<ControllerStatus>();
    for (int each = 0; !settings.isLone() && each < file.members(); each++) {
      Standing standing = standings.get(each);
      State other =
          standing == null ? State.AWAY : standing.getVotes() ? State.FOLLOWER : State.JOINING;
      members.add(
          ControllerStatus.newBuilder()
              .setAddress(settings.members().get(each))
              .setState(each == settings.self() ? State.LEADER : other)
              .build());
    }
    return members;
  }

  /** Makes the first so many of the addresses the group. It is repeated until it succeeds. */
  public void resize(int size) {
    ownEpoch();
    resizer.resize(size, machine.format);
    try {
      resizer.record();
    } catch (IOException failure) {
      throw unusable(failure);
    }
  }

  private Map<Integer, Standing> pollOthers() {
    return peers.pollAll(peers.others());
  }

  /** Spares the others an election, if this member leads. Its gRPC port must still be open. */
  public void handOver() {
    if (settings.isLone() || !member.info().isLeader()) {
      return;
    }
    pollOthers().entrySet().stream()
        .filter(other -> other.getValue().getVotes())
        .max(Comparator.comparingLong(other -> other.getValue().getAppliedIndex()))
        .filter(heir -> member.handOverTo(heir.getKey()))
        .ifPresent(
            heir -> LOG.info("Handed the lead to {}.", settings.members().get(heir.getKey())));
  }

  public long nowMillis() {
    return clock.millis();
  }

  @Override
  public synchronized void close() {
    closed = true;
    while (!toClose.isEmpty()) {
      try {
        toClose.pop().close();
      } catch (Exception failure) {
        LOG.warn("Could not close the catalog's log: {}", failure.toString());
      }
    }
  }
}
