package io.torchstore.controller.catalog;

import static java.util.Objects.requireNonNull;

import com.google.common.base.CharMatcher;
import io.torchstore.controller.catalog.DroppedVersions.Dropped;
import io.torchstore.controller.catalog.OpenVersion.Progress;
import io.torchstore.controller.catalog.OpenVersion.Slot;
import io.torchstore.controller.placement.Pool;
import io.torchstore.protocol.StoreException;
import io.torchstore.protocol.layout.BlobId;
import io.torchstore.protocol.layout.Layout;
import io.torchstore.wire.ErrorCode;
import java.util.BitSet;
import java.util.List;
import java.util.Map;
import java.util.Optional;
import java.util.TreeMap;
import java.util.function.Predicate;
import org.jspecify.annotations.Nullable;

/**
 * Takes each put from open to sealed or failed. Owns the puts in flight and the version numbers.
 */
final class Puts {
  /** About 30 s of attempts, which is longer than a reader keeps a replica's memory for a copy. */
  private static final int SETBACKS = 60;

  private record InFlight(OpenVersion version, int index) {
    Slot slot() {
      return requireNonNull(version.slot(index));
    }

    int rank() {
      return slot().put().writer().rank();
    }
  }

  final OpenVersions open;
  final DroppedVersions dropped;
  final Runs runs;
  final Fence fence;
  long lastNumber;

  /** Whether the catalog's format counts small pieces as slots. */
  boolean hasSlots;

  private final Volumes volumes;
  private final Pieces pieces;
  private final Queues queues;
  private final Versions versions;
  private final Moves moves;
  private final RetryCache retryCache;
  private final Admission admission;
  private final LayoutChecks layouts = new LayoutChecks();
  private final Map<String, InFlight> inFlight = new TreeMap<>();

  /** Those of them that wait for replicas, by piece. */
  private final Map<Long, InFlight> replicating = new TreeMap<>();

  Puts(
      Blobs blobs,
      Volumes volumes,
      Pieces pieces,
      Versions versions,
      Queues queues,
      Moves moves,
      RetryCache retryCache,
      Changes changes) {
    this.volumes = volumes;
    this.pieces = pieces;
    this.queues = queues;
    this.versions = versions;
    this.moves = moves;
    this.retryCache = retryCache;
    this.open = new OpenVersions(blobs);
    this.dropped = new DroppedVersions(changes);
    this.runs =
        new Runs(key -> versions.keys.containsKey(key) || !open.of(key).isEmpty(), this::discard);
    this.fence = new Fence(runs, open, this::discard);
    this.admission = new Admission(volumes, pieces, versions, open);
  }

  /** For a catalog that is being restored. Versions come in the order that they were touched. */
  void restore(OpenVersion version, long touchedMillis) {
    open.add(version);
    open.touch(version, touchedMillis);
    for (int index : version.byIndex().keySet()) {
      var put = new InFlight(version, index);
      Slot slot = put.slot();
      if (slot.isInFlight()) {
        inFlight.put(slot.put().id(), put);
      }
      if (slot.progress() == Progress.REPLICATING) {
        replicating.put(slot.piece().id(), put);
      }
    }
  }

  Outcome open(Command.Open command, Layout layout, long nowMillis) {
    Put put = command.put();
    InFlight repeated = inFlight.get(put.id());
    if (repeated != null) {
      return new Outcome.Opened(repeated.version.number, repeated.slot().piece());
    }
    Outcome cached = retryCache.puts.get(put.id());
    if (cached != null) {
      cached.orThrow();
      return Optional.ofNullable(retryCache.offers.get(put.id()))
          .orElseThrow(() -> StoreException.invalid("this put has already finished"));
    }
    queues.admit(command, open.of(put.key()));
    try {
      fence.admit(put, command.instance(), command.rollback(), nowMillis);
    } catch (StoreException superseded) {
      return end(put, superseded);
    }
    OpenVersion version = put.isFirst() ? versionFor(put) : continuedBy(put);
    int rank = put.writer().rank();
    int index = version.indexFor(put);
    if (put.isFirst()) {
      checkGroupSize(put);
      dropped.checkCount(put, version.number);
      Optional<StoreException> late = dropped.meetLate(put, version.number);
      if (late.isPresent()) {
        return end(put, late.get());
      }
    }
    try {
      layouts.check(version, put, layout);
    } catch (StoreException refusal) {
      drop(version, refusal.getMessage(), Optional.of(put));
      return end(put, refusal);
    }
    BitSet skipped = version.skippedBy(index, layout);
    Layout.Size size = layout.size(skipped, command.objectBytes());
    boolean packed = packs(command);
    Admission.Room room =
        command.offer().isPresent()
            ? admission.roomFor(command.offer().get(), command.hints())
            : admission.roomFor(
                version, rank, Piece.footprint(size, packed), command.hints(), command.durable());

    Piece piece = pieces.place(layout, skipped, size, packed, room.pools(), command);
    version.items = command.items().orElse(null);
    if (version.number > lastNumber) {
      lastNumber = version.number;
      open.add(version);
    }
    open.join(
        version,
        new Slot(
            put,
            command.clientId(),
            command.metadata(),
            command.ttlMillis(),
            piece,
            Progress.WRITING,
            0));
    open.touch(version, nowMillis);
    inFlight.put(put.id(), new InFlight(version, index));
    room.evict().forEach(versions::evict);
    room.drop().forEach(left -> drop(left, "a later put needed its memory"));
    var opened = new Outcome.Opened(version.number, piece);
    if (command.offer().isPresent()) {
      seal(new Command.Seal(put.id(), piece.id(), true, command.checksums()), nowMillis).orThrow();
      retryCache.offered(put.id(), opened);
    }
    return opened;
  }

  boolean packs(Command.Open command) {
    return hasSlots && command.hints().gpu().isEmpty() && !volumes.anyHasDisk();
  }

  /** A lone writer's version, whose one piece that pool holds already and has room for. */
  void commitAlone(
      Command.Open command, Layout layout, Layout.Size size, Pool pool, long nowMillis) {
    Put put = command.put();
    queues.admit(command, open.of(put.key()));
    fence.admit(put, command.instance(), command.rollback(), nowMillis);
    layouts.checkCovers(List.of(layout));
    Piece piece = pieces.placeHeld(layout, size, packs(command), pool, put.key());
    long expiresAt = command.ttlMillis() > 0 ? nowMillis + command.ttlMillis() : Version.NEVER;
    var version =
        new Version(
            put.key(),
            ++lastNumber,
            put.step(),
            "",
            command.metadata(),
            expiresAt,
            List.of(piece),
            false);
    commit(version, command.items().orElse(null), false, nowMillis);
  }

  private void commit(Version version, @Nullable Items items, boolean overtaken, long nowMillis) {
    if (items != null) {
      queues.commit(version, items, nowMillis);
    } else {
      open.of(version.key()).forEach(other -> other.overtaken |= other.number < version.number());
      versions.commit(version, overtaken);
    }
  }

  /** A version that is new exists only once its number is taken. */
  private OpenVersion versionFor(Put put) {
    return open.awaiting(put).orElseGet(() -> new OpenVersion(lastNumber + 1, Series.of(put)));
  }

  private OpenVersion continuedBy(Put put) {
    OpenVersion version =
        open.awaitingAfter(put.key(), put.follows())
            .orElseThrow(() ->
                new StoreException(
                    ErrorCode.PUT_ABORTED,
                    "its version was dropped between two of its pieces: a writer failed or was"
                        + " silent, or the key was deleted, or a later put needed the memory"));
    Slot before = version.unfollowed(put.follows()).orElseThrow();
    if (before.isInFlight()
        || !before.put().writer().equals(put.writer())
        || !before.put().step().equals(put.step())) {
      throw StoreException.invalid("a piece must follow a sealed one of the same writer and step");
    }
    return version;
  }

  private void checkGroupSize(Put put) {
    Writer writer = put.writer();
    for (OpenVersion other : open.of(put.key())) {
      Series series = other.series;
      if (series.run().equals(writer.run())
          && series.step().equals(put.step())
          && series.size() != writer.size()) {
        throw StoreException.invalid(
            "the writers of run \"%s\" disagree on its size: %d and %d"
                .formatted(writer.run(), series.size(), writer.size()));
      }
    }
  }

  Outcome seal(Command.Seal seal, long nowMillis) {
    InFlight writing = inFlight.get(seal.putId());
    if (writing == null || writing.slot().piece().id() != seal.piece()) {
      return Optional.ofNullable(retryCache.puts.get(seal.putId()))
          .orElseThrow(() -> new StoreException(ErrorCode.PUT_ABORTED, "the put is not open"));
    }
    Slot slot = writing.slot();
    OpenVersion version = writing.version;
    if (slot.progress() == Progress.WRITING) {
      if (!seal.held()) {
        return fail(writing, "rank %d lost its reservation".formatted(writing.rank()));
      }
      try {
        version.agreement.add(
            writing.index, writing.rank(), slot.piece().layout(), seal.checksums());
      } catch (StoreException refusal) {
        drop(version, refusal.getMessage());
        return end(slot.put(), refusal);
      }
      if (slot.piece().offer().isEmpty()) {
        pieces.settle(slot.piece(), new Home(slot.piece().pool(), Home.Stage.HELD));
      }
      version.advance(writing.index, Progress.REPLICATING, 0);
      replicating.put(seal.piece(), writing);
      open.touch(version, nowMillis);
    }
    return replicate(writing, nowMillis);
  }

  /** Ends the put if enough volumes hold its piece, or never will. */
  private Outcome replicate(InFlight writing, long nowMillis) {
    Piece piece = writing.slot().piece();
    if (piece.offer().isPresent()
        || pieces.held(piece).size() >= pieces.wanted(piece.footprint())) {
      return finish(writing, nowMillis);
    }
    String obstacle = moves.tend(piece, true);
    return obstacle.isEmpty() ? new Outcome.Replicating() : failToReplicate(writing, obstacle);
  }

  private Outcome failToReplicate(InFlight writing, String cause) {
    return fail(
        writing,
        "the piece of rank %d lacks a replica: %s"
            .formatted(writing.rank(), CharMatcher.is('.').trimTrailingFrom(cause)));
  }

  /** Follows a change in what could make a replica. */
  void replicateAll(long nowMillis) {
    for (long piece : List.copyOf(replicating.keySet())) {
      Optional.ofNullable(replicating.get(piece)).ifPresent(put -> replicate(put, nowMillis));
    }
  }

  /** Follows the end of a move. */
  void moved(Command.Adopted report, long nowMillis) {
    InFlight writing = replicating.get(report.piece());
    if (writing == null) {
      return;
    }
    int setbacks = writing.slot().setbacks() + (report.failure().isEmpty() ? 0 : 1);
    writing.version.advance(writing.index, Progress.REPLICATING, setbacks);
    if (setbacks < SETBACKS) {
      replicate(writing, nowMillis);
    } else {
      failToReplicate(writing, report.failure());
    }
  }

  private Outcome finish(InFlight writing, long nowMillis) {
    OpenVersion version = writing.version;
    boolean isLast = !writing.slot().put().more() && version.sealed() + 1 == version.series.size();
    if (isLast && !isAllCompared(version)) {
      drop(version, "the ranks' boxes have changed, and some were not compared. Put it again");
      return outcome(writing.slot().put().id()).orElseThrow();
    }
    version.advance(writing.index, Progress.SEALED, 0);
    open.touch(version, nowMillis);
    if (isLast) {
      open.remove(version);
      commit(version.committed(nowMillis), version.items, version.overtaken, nowMillis);
    }
    return end(writing.slot().put(), new Outcome.Done());
  }

  /** Ranks omit the checksums of boxes that were theirs alone last time. This tells them anew. */
  private boolean isAllCompared(OpenVersion version) {
    Optional<Run> run =
        runs.latest(version.series.key(), version.series.run())
            .filter(_ -> version.series.size() > 1);
    if (run.isEmpty() && version.agreement.omitted.isEmpty()) {
      return true;
    }
    Map<BlobId, BitSet> exclusive = layouts.exclusiveBoxes(version);
    run.ifPresent(it -> it.exclusiveBoxes = exclusive);
    return version.byIndex().entrySet().stream()
        .noneMatch(slot ->
            version.agreement.lacksShared(
                slot.getKey(),
                requireNonNull(exclusive.get(slot.getValue().piece().layout().id()))));
  }

  /** How the put has ended, if it has. */
  Optional<Outcome> outcome(String putId) {
    return Optional.ofNullable(retryCache.puts.get(putId));
  }

  void abandon(Put put, Instance instance, long nowMillis) {
    String reason = "the put of rank %d failed".formatted(put.writer().rank());
    InFlight writing = inFlight.get(put.id());
    Outcome cached = retryCache.puts.get(put.id());
    if (writing != null) {
      fail(writing, reason);
    } else if (!put.isFirst() || (put.more() && cached != null)) {
      open.awaitingAfter(put.key(), put.follows())
          .or(() -> open.awaitingAfter(put.key(), put.id()))
          .ifPresent(version -> drop(version, reason));
    } else if (cached == null) {
      end(put, DroppedVersions.refusal(put, reason));
      if (put.isCounted() && fence.counts(put, instance, nowMillis)) {
        OpenVersion version = versionFor(put);
        if (dropped.meetLate(put, version.number).isEmpty()) {
          drop(version, reason, Optional.of(put));
        }
      }
    } else if (put.isCounted()
        && cached instanceof Outcome.Done
        && fence.counts(put, instance, nowMillis)) {
      // It was sealed, but the rank never heard, and may put the same values again.
      remember(Series.of(put), new Dropped(0, reason, new BitSet(), true));
    }
  }

  /** The version waits for the rank to try again, if it can. */
  private Outcome fail(InFlight writing, String reason) {
    Put put = writing.slot().put();
    OpenVersion version = writing.version;
    if (!put.isRepeatable()) {
      drop(version, reason);
    } else {
      pieces.free(writing.slot().piece());
      version.advance(writing.index, Progress.FAILED, 0);
      if (version.pieces().isEmpty()) {
        open.remove(version);
      }
    }
    return end(put, DroppedVersions.refusal(put, reason));
  }

  /** The puts of the version that are in flight fail, and so do those of it that come late. */
  void drop(OpenVersion version, String reason) {
    drop(version, reason, Optional.empty());
  }

  private void discard(KeyName key, Predicate<Series> which, String reason) {
    for (OpenVersion version : open.of(key)) {
      if (which.test(version.series)) {
        open.remove(version);
        version.pieces().forEach(pieces::free);
        version.slots().stream()
            .filter(Slot::isInFlight)
            .forEach(slot -> end(slot.put(), Fence.superseded(reason)));
      }
    }
    dropped.forget(key, which);
  }

  /** The versions in which that client has a put in flight, each with the put's rank. */
  List<Map.Entry<OpenVersion, Integer>> inFlightOf(String clientId) {
    return inFlight.values().stream()
        .filter(writing -> writing.slot().clientId().equals(clientId))
        .map(writing -> Map.entry(writing.version, writing.rank()))
        .toList();
  }

  /** {@code refused} is a put that belongs to the version but has not joined it. */
  private void drop(OpenVersion version, String reason, Optional<Put> refused) {
    if (!open.remove(version) && !version.isEmpty()) {
      return; // It went with an earlier version of its series.
    }
    lastNumber = Math.max(lastNumber, version.number);
    version.pieces().forEach(pieces::free);
    var met = new BitSet();
    refused.ifPresent(put -> met.set(put.writer().rank()));
    for (Slot slot : version.slots()) {
      met.set(slot.put().writer().rank());
      if (slot.isInFlight()) {
        end(slot.put(), DroppedVersions.refusal(slot.put(), reason));
      }
    }
    remember(version.series, new Dropped(version.number, reason, met, version.sealed() > 0));
  }

  private void remember(Series series, Dropped remains) {
    if (dropped.isInDoubt(series)) {
      return; // The failure that raised the doubt drops the rest, in a loop and not by recursion.
    }
    dropped.add(series, remains);
    if (dropped.isInDoubt(series)) {
      open.of(series.key()).stream()
          .filter(later -> later.series.equals(series))
          .forEach(later -> drop(later, remains.reason()));
    }
  }

  private Outcome end(Put put, StoreException refusal) {
    return end(put, new Outcome.Refused(refusal));
  }

  private Outcome end(Put put, Outcome outcome) {
    InFlight ended = inFlight.remove(put.id());
    if (ended != null) {
      replicating.remove(ended.slot().piece().id());
    }
    retryCache.ended(put.id(), outcome);
    return outcome;
  }

  /** Why a key that has no newest version cannot be read. */
  StoreException missing(KeyName key) {
    return new StoreException(
        ErrorCode.KEY_NOT_FOUND,
        open.of(key).stream()
            .findFirst()
            .map(version ->
                "it is only partially committed: %d of %d writers have finished version %d"
                    .formatted(version.sealed(), version.series.size(), version.number))
            .orElse("there is no such key"));
  }

  int openCount() {
    return open.all().size();
  }
}
