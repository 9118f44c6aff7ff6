package io.torchstore.controller.catalog;

import static java.util.Objects.requireNonNull;
import static java.util.stream.Collectors.toSet;

import io.torchstore.controller.catalog.DroppedVersions.Dropped;
import io.torchstore.controller.catalog.OpenVersion.Progress;
import io.torchstore.controller.catalog.OpenVersion.Slot;
import io.torchstore.protocol.StoreException;
import io.torchstore.protocol.layout.Layout;
import io.torchstore.wire.ErrorCode;
import java.util.BitSet;
import java.util.LinkedHashMap;
import java.util.List;
import java.util.Map;
import java.util.Optional;
import java.util.Set;
import java.util.function.Predicate;

/**
 * Takes each put from open to sealed or failed. Owns the puts in flight and the version numbers.
 */
final class Puts {
  private static final int RECEIPTS = 100_000;
  private static final int OFFER_RECEIPTS = 16_384;

  private record InFlight(OpenVersion version, int rank) {
    Slot slot() {
      return requireNonNull(version.slot(rank));
    }
  }

  private final Pieces pieces;
  private final Versions versions;
  private final OpenVersions open = new OpenVersions();
  private final LayoutChecks layouts = new LayoutChecks();
  private final DroppedVersions dropped;
  private final Admission admission;
  private final Map<String, InFlight> inFlight = new LinkedHashMap<>();

  /** How each put ended, so that a repeated message gets the same answer. */
  private final Recent<String, Outcome> receipts = new Recent<>(RECEIPTS);

  /** An offer ends with its Open, whose answer is therefore kept too. */
  private final Recent<String, Outcome> offerReceipts = new Recent<>(OFFER_RECEIPTS);

  private long lastNumber;

  Puts(Pieces pieces, Versions versions, Changes changes) {
    this.pieces = pieces;
    this.versions = versions;
    this.dropped = new DroppedVersions(changes);
    this.admission = new Admission(pieces, versions, open);
  }

  Outcome open(Command.Open command, Layout layout, long nowMillis) {
    Put put = command.put();
    InFlight repeated = inFlight.get(put.id());
    if (repeated != null) {
      return new Outcome.Opened(repeated.version.number, repeated.slot().piece());
    }
    Outcome receipt = receipts.get(put.id());
    if (receipt != null) {
      receipt.orThrow();
      return Optional.ofNullable(offerReceipts.get(put.id()))
          .orElseThrow(() -> StoreException.invalid("this put has already finished"));
    }
    OpenVersion version = versionFor(put);
    int rank = put.writer().rank();
    checkGroupSize(put);
    dropped.checkCount(put, version.number);
    Optional<StoreException> late = dropped.meetLate(put, version.number);
    if (late.isPresent()) {
      return end(put, late.get());
    }
    try {
      layouts.check(version, rank, layout);
    } catch (StoreException refusal) {
      drop(version, refusal.getMessage(), Optional.of(put));
      return end(put, refusal);
    }
    BitSet skipped = version.skippedBy(rank, layout);
    Layout.Size size = layout.size(skipped, command.objectBytes());
    Admission.Room room =
        command.offer().isPresent()
            ? admission.roomFor(command.offer().get(), command.hints())
            : admission.roomFor(version, rank, size.pieceBytes(), command.hints());

    Piece piece = pieces.place(layout, skipped, size, room.pool(), command.offer());
    if (version.number > lastNumber) {
      lastNumber = version.number;
      open.add(version);
    }
    version.join(command, piece);
    open.touch(version, nowMillis);
    inFlight.put(put.id(), new InFlight(version, rank));
    room.evict().forEach(victim -> versions.remove(victim, Census.Removal.SPACE));
    room.drop().forEach(left -> drop(left, "a later put needed its memory", Optional.empty()));
    var opened = new Outcome.Opened(version.number, piece);
    if (command.offer().isPresent()) {
      seal(new Command.Seal(put.id(), piece.id(), true, command.samples()), nowMillis).orThrow();
      offerReceipts.put(put.id(), opened);
    }
    return opened;
  }

  /** A version that is new exists only once its number is taken. */
  private OpenVersion versionFor(Put put) {
    return open.awaiting(put).orElseGet(() -> new OpenVersion(lastNumber + 1, Series.of(put)));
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
      return Optional.ofNullable(receipts.get(seal.putId()))
          .orElseThrow(() -> new StoreException(ErrorCode.PUT_ABORTED, "the put is not open"));
    }
    Put put = writing.slot().put();
    OpenVersion version = writing.version;
    if (!seal.held()) {
      return fail(writing, "rank %d lost its reservation".formatted(writing.rank));
    }
    try {
      version.seal(writing.rank, seal.samples());
    } catch (StoreException refusal) {
      drop(version, refusal.getMessage(), Optional.empty());
      return end(put, refusal);
    }
    inFlight.remove(put.id());
    receipts.put(put.id(), new Outcome.Done());
    open.touch(version, nowMillis);
    if (version.sealed() == version.series.size()) {
      open.remove(version);
      open.of(put.key()).forEach(other -> other.overtaken |= other.number < version.number);
      versions.commit(version.committed(nowMillis), version.overtaken);
    }
    return new Outcome.Done();
  }

  void abandon(Put put) {
    String reason = "the put of rank %d failed".formatted(put.writer().rank());
    InFlight writing = inFlight.get(put.id());
    Outcome receipt = receipts.get(put.id());
    if (writing != null) {
      fail(writing, reason);
    } else if (receipt == null) {
      end(put, DroppedVersions.refusal(put, reason));
      if (put.isCounted()) {
        OpenVersion version = versionFor(put);
        if (dropped.meetLate(put, version.number).isEmpty()) {
          drop(version, reason, Optional.of(put));
        }
      }
    } else if (put.isCounted() && receipt instanceof Outcome.Done) {
      // It was sealed, but the rank never heard, and may put the same values again.
      remember(Series.of(put), new Dropped(0, reason, new BitSet(), true));
    }
  }

  /** With a step the version waits for the rank to try again. Without one it cannot. */
  private Outcome fail(InFlight writing, String reason) {
    Put put = writing.slot().put();
    OpenVersion version = writing.version;
    if (put.isCounted()) {
      drop(version, reason, Optional.empty());
    } else {
      pieces.free(writing.slot().piece());
      version.fail(writing.rank);
      if (version.pieces().isEmpty()) {
        open.remove(version);
      }
    }
    return end(put, DroppedVersions.refusal(put, reason));
  }

  void clientGone(String clientId) {
    for (InFlight writing : List.copyOf(inFlight.values())) {
      if (writing.slot().clientId().equals(clientId)) {
        drop(
            writing.version,
            "rank %d died while writing".formatted(writing.rank),
            Optional.empty());
      }
    }
  }

  /** Drops the open versions that hold such an offer, of one key or of all. */
  void dropOffered(Optional<KeyName> key, Predicate<Offer> which, String reason) {
    for (OpenVersion version : key.map(open::of).orElseGet(() -> List.copyOf(open.all()))) {
      if (Piece.anyOffer(version.pieces(), which)) {
        drop(version, reason, Optional.empty());
      }
    }
  }

  /** Drops the open versions that lost a piece when that volume restarted. */
  void dropLost(String volume) {
    for (OpenVersion version : List.copyOf(open.all())) {
      if (version.pieces().stream().anyMatch(pieces::isLost)) {
        drop(
            version,
            "volume %s restarted and lost a piece of it".formatted(volume),
            Optional.empty());
      }
    }
  }

  void dropAll(KeyName key) {
    open.of(key).forEach(version -> drop(version, "the key was deleted", Optional.empty()));
  }

  /** Drops the versions that no writer has touched since then. */
  void dropIdleSince(long millis) {
    while (idleSinceMillis() <= millis) {
      drop(
          open.leftLongest().orElseThrow(),
          "its other ranks did not put in time",
          Optional.empty());
    }
  }

  Set<Long> unsealedPieces() {
    return inFlight.values().stream().map(each -> each.slot().piece().id()).collect(toSet());
  }

  int openVersions() {
    return open.all().size();
  }

  long idleSinceMillis() {
    return open.leftLongest().map(version -> version.touchedMillis).orElse(Version.NEVER);
  }

  /** {@code refused} is a put that belongs to the version but has not joined it. */
  private void drop(OpenVersion version, String reason, Optional<Put> refused) {
    if (!open.remove(version) && version.joined() > 0) {
      return; // It went with an earlier version of its series.
    }
    lastNumber = Math.max(lastNumber, version.number);
    version.pieces().forEach(pieces::free);
    var met = new BitSet();
    refused.ifPresent(put -> met.set(put.writer().rank()));
    for (Slot slot : version.slots()) {
      met.set(slot.put().writer().rank());
      if (slot.progress() == Progress.WRITING) {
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
          .forEach(later -> drop(later, remains.reason(), Optional.empty()));
    }
  }

  private Outcome end(Put put, StoreException refusal) {
    var outcome = new Outcome.Refused(refusal);
    inFlight.remove(put.id());
    receipts.put(put.id(), outcome);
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
