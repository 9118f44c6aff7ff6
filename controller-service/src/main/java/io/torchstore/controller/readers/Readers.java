package io.torchstore.controller.readers;

import com.google.common.base.Ticker;
import io.torchstore.controller.catalog.KeyName;
import io.torchstore.controller.catalog.Records;
import io.torchstore.controller.catalog.Version;
import io.torchstore.protocol.Limits;
import io.torchstore.wire.ListReadersRequest;
import io.torchstore.wire.ReaderInfo;
import io.torchstore.wire.ReaderStatus;
import java.time.Duration;
import java.util.Comparator;
import java.util.LinkedHashMap;
import java.util.List;
import java.util.Optional;
import java.util.OptionalLong;
import java.util.concurrent.CompletableFuture;

/**
 * Owns what the leader knows of subscribers. None of it is logged: each reports after a sync, and
 * every few seconds.
 */
public final class Readers {
  private static final Duration LISTED = Duration.ofSeconds(15);
  static final int MOST = 16_384;
  private static final int TEXT_BYTES = 512;

  /** What lags are measured against. */
  public interface History {
    /** Oldest first. */
    List<Version> versions(KeyName key);

    /** On the readers' clock, if it is remembered. */
    OptionalLong committedNanos(long version);
  }

  /** Told under the lock. */
  public interface Listener {
    void came(long id);

    void went(long id);
  }

  private static final class Reader {
    final long firstHeardNanos;
    long heardNanos;
    ReaderStatus status = ReaderStatus.getDefaultInstance();

    /** Kept, since the version that it missed may be evicted. */
    OptionalLong behindSinceNanos = OptionalLong.empty();

    Reader(long nowNanos) {
      firstHeardNanos = nowNanos;
    }
  }

  private final History history;
  private final Ticker clock;
  private final Listener listener;

  /** Silent longest first. */
  private final LinkedHashMap<Long, Reader> byId = new LinkedHashMap<>();

  private CompletableFuture<Boolean> reported = new CompletableFuture<>();

  public Readers(History history, Ticker clock, Listener listener) {
    this.history = history;
    this.clock = clock;
    this.listener = listener;
  }

  public synchronized void report(ReaderStatus status) {
    Records.key(status.getKey());
    Limits.check(
        "the size of a reader's name and error",
        status.getProcessBytes().size() + status.getErrorBytes().size(),
        TEXT_BYTES);
    if (status.getHasLeft()) {
      remove(status.getId());
      return;
    }
    Reader reader = byId.get(status.getId());
    if (reader == null) {
      Limits.check("the number of listed readers", count() + 1L, MOST);
      reader = new Reader(clock.read());
      listener.came(status.getId());
    }
    if (reader.status.getVersion() != status.getVersion()) {
      reader.behindSinceNanos = OptionalLong.empty();
    }
    reader.status = status;
    reader.heardNanos = clock.read();
    byId.putLast(status.getId(), reader);
    measure(reader);
    reported.complete(true);
    reported = new CompletableFuture<>();
  }

  public synchronized CompletableFuture<Boolean> nextReport() {
    return reported;
  }

  /** Also forgets those that have fallen silent. */
  public synchronized int count() {
    long heardSinceNanos = clock.read() - LISTED.toNanos();
    while (!byId.isEmpty() && byId.firstEntry().getValue().heardNanos - heardSinceNanos < 0) {
      remove(byId.firstEntry().getKey());
    }
    return byId.size();
  }

  private void remove(long id) {
    if (byId.remove(id) != null) {
      listener.went(id);
    }
  }

  public synchronized Optional<ReaderInfo> find(long id) {
    return Optional.ofNullable(byId.get(id)).map(this::measure);
  }

  /** Those that the request asks for, longest known first. */
  public synchronized List<ReaderInfo> list(ListReadersRequest request) {
    count();
    return byId.values().stream()
        .filter(reader -> matches(reader.status, request))
        .sorted(Comparator.comparingLong(reader -> reader.firstHeardNanos))
        .map(this::measure)
        .toList();
  }

  private static boolean matches(ReaderStatus status, ListReadersRequest request) {
    return (!request.hasKey() || status.getKey().equals(request.getKey()))
        && status.getVersion() >= request.getLeastVersion()
        && (!request.hasLeastStep()
            || (status.hasStep() && status.getStep() >= request.getLeastStep()));
  }

  private ReaderInfo measure(Reader reader) {
    ReaderStatus status = reader.status;
    var info = ReaderInfo.newBuilder().setStatus(status);
    List<Version> missed =
        history.versions(Records.key(status.getKey())).stream()
            .filter(version -> version.number() > status.getVersion())
            .toList();
    OptionalLong newestStep = missed.isEmpty() ? stepOf(status) : missed.getLast().step();
    if (status.hasStep() && newestStep.isPresent()) {
      info.setLagSteps(newestStep.getAsLong() - status.getStep());
    }
    if (missed.isEmpty()) {
      reader.behindSinceNanos = OptionalLong.empty();
      return info.build();
    }
    long sinceNanos =
        reader.behindSinceNanos.orElseGet(() ->
            Math.max(
                reader.firstHeardNanos,
                history.committedNanos(missed.getFirst().number()).orElseGet(clock::read)));
    reader.behindSinceNanos = OptionalLong.of(sinceNanos);
    return info.setLagMillis(Duration.ofNanos(clock.read() - sinceNanos).toMillis()).build();
  }

  private static OptionalLong stepOf(ReaderStatus status) {
    return status.hasStep() ? OptionalLong.of(status.getStep()) : OptionalLong.empty();
  }
}
