package io.torchstore.volume.fanout;

import static io.torchstore.wire.VolumeGrpc.getKeepBaseMethod;
import static io.torchstore.wire.WholeCause.WHOLE_CAUSE_FAST_LINK;
import static io.torchstore.wire.WholeCause.WHOLE_CAUSE_MISMATCH;
import static io.torchstore.wire.WholeCause.WHOLE_CAUSE_NO_BASE;
import static io.torchstore.wire.WholeCause.WHOLE_CAUSE_OFF;
import static io.torchstore.wire.WholeCause.WHOLE_CAUSE_UNFIT;
import static io.torchstore.wire.WholeCause.WHOLE_CAUSE_UNSPECIFIED;
import static java.nio.charset.StandardCharsets.ISO_8859_1;

import com.google.common.hash.Hashing;
import com.google.protobuf.ByteString;
import io.torchstore.protocol.Limits;
import io.torchstore.protocol.StoreException;
import io.torchstore.transport.DeltaTransport;
import io.torchstore.transport.copy.Deltas;
import io.torchstore.transport.memory.Runs;
import io.torchstore.transport.remote.Leased;
import io.torchstore.volume.arena.Arenas;
import io.torchstore.volume.ledger.Copy;
import io.torchstore.volume.ledger.Ledger;
import io.torchstore.volume.ledger.Piece;
import io.torchstore.wire.Delta;
import io.torchstore.wire.DeltaRequest;
import io.torchstore.wire.ErrorCode;
import io.torchstore.wire.KeepBaseRequest;
import io.torchstore.wire.WholeCause;
import java.lang.foreign.MemorySegment;
import java.util.Optional;

/** Makes one copy from the last of its series and what has changed, where that pays. */
final class PullDeltas {
  private static final long LEAST_BYTES = 1 << 20;
  private static final int MOST_SKIPPED = 63;

  private final Copy copy;
  private final ByteString series;
  private final Ledger ledger;
  private final Arenas arenas;
  private final Upstreams upstreams;
  private final Optional<Piece> base;

  private WholeCause cause;
  private int toSkip;
  private int lastSkipped;

  PullDeltas(Copy copy, String name, Ledger ledger, Arenas arenas, Upstreams upstreams) {
    this.copy = copy;
    this.ledger = ledger;
    this.arenas = arenas;
    this.upstreams = upstreams;
    series = ByteString.copyFrom(Hashing.sha256().hashUnencodedChars(name).asBytes());
    base = ledger.baseOf(series.toString(ISO_8859_1), copy.sizeBytes());
    cause = firstCause();
    toSkip = cause == WHOLE_CAUSE_UNSPECIFIED ? 0 : Integer.MAX_VALUE;
  }

  private WholeCause firstCause() {
    boolean isAuto = upstreams.deltas == DeltaMode.AUTO;
    if (upstreams.deltas == DeltaMode.NEVER) {
      return WHOLE_CAUSE_OFF;
    }
    if (isAuto && (base.isEmpty() ? upstreams.speed.isFast() : upstreams.speed.shouldGoWhole())) {
      return WHOLE_CAUSE_FAST_LINK;
    }
    return base.isEmpty() ? WHOLE_CAUSE_NO_BASE : WHOLE_CAUSE_UNSPECIFIED;
  }

  /** Fills the target. What must come whole is left to {@code whole}. */
  void read(
      Optional<DeltaTransport> transport,
      Leased piece,
      long offset,
      MemorySegment target,
      Whole whole) {
    if (copy.sizeBytes() < LEAST_BYTES) {
      whole.read(offset, target);
      return;
    }
    long wholeFrom = 0;
    for (long done = 0, size; done < target.byteSize(); done += size) {
      size = Math.min(target.byteSize() - done, Limits.DELTA_BYTES);
      WholeCause why = skipped();
      if (why == WHOLE_CAUSE_UNSPECIFIED) {
        why =
            transport.isPresent() && piece.grant().getHasDeltas()
                ? patch(transport.get(), piece, offset + done, target.asSlice(done, size))
                : WHOLE_CAUSE_UNFIT;
        learn(why);
      }
      if (why == WHOLE_CAUSE_UNSPECIFIED) {
        measured(whole, offset + wholeFrom, target.asSlice(wholeFrom, done - wholeFrom));
        wholeFrom = done + size;
      } else {
        upstreams.traffic.delta(why, false, size);
      }
    }
    measured(whole, offset + wholeFrom, target.asSlice(wholeFrom));
  }

  interface Whole {
    void read(long offset, MemorySegment target);
  }

  private void measured(Whole whole, long offset, MemorySegment target) {
    long arrived = 0;
    upstreams.speed.begin();
    try {
      whole.read(offset, target);
      arrived = target.byteSize();
    } finally {
      upstreams.speed.end(arrived);
    }
  }

  private synchronized WholeCause skipped() {
    if (toSkip == 0) {
      return WHOLE_CAUSE_UNSPECIFIED;
    }
    toSkip--;
    return cause;
  }

  /** After each failure in a row, twice as many chunks go whole without asking. */
  private synchronized void learn(WholeCause outcome) {
    boolean goesOn = outcome == WHOLE_CAUSE_UNSPECIFIED || upstreams.deltas == DeltaMode.ALWAYS;
    toSkip = lastSkipped = goesOn ? 0 : Math.min(2 * lastSkipped + 1, MOST_SKIPPED);
    cause = outcome;
  }

  private WholeCause patch(
      DeltaTransport transport, Leased piece, long offset, MemorySegment target) {
    var request = DeltaRequest.newBuilder().setBase(base.orElseThrow().id());
    request.setChunk(piece.chunk(Runs.of(offset, (int) target.byteSize())));
    Delta delta;
    try {
      delta = transport.readDelta(piece, request.build());
    } catch (StoreException refusal) {
      if (refusal.code() != ErrorCode.TRANSPORT_UNAVAILABLE) {
        throw refusal;
      }
      return WHOLE_CAUSE_UNFIT;
    }
    upstreams.traffic.count(transport.name(), true, delta.getData().size());
    if (delta.getRefusal() != WHOLE_CAUSE_UNSPECIFIED) {
      return delta.getRefusal();
    }
    base.orElseThrow().bytesIn(arenas).read(offset, target.asByteBuffer());
    if (!Deltas.apply(delta, target)) {
      return WHOLE_CAUSE_MISMATCH;
    }
    upstreams.traffic.delta(
        WHOLE_CAUSE_UNSPECIFIED, false, target.byteSize() - delta.getData().size());
    return WHOLE_CAUSE_UNSPECIFIED;
  }

  /** Makes the copy the next one's base, here and at its source, which it is still leased from. */
  void keep(Leased piece) {
    boolean pays =
        upstreams.deltas == DeltaMode.AUTO
            ? !upstreams.speed.isFast()
            : upstreams.deltas == DeltaMode.ALWAYS;
    if (!pays || copy.sizeBytes() < LEAST_BYTES || !piece.grant().getHasDeltas()) {
      return;
    }
    ledger.keepBase(series.toString(ISO_8859_1), copy.id());
    var request = KeepBaseRequest.newBuilder().setLease(piece.lease()).setPiece(copy.id());
    try {
      piece.ask(getKeepBaseMethod(), request.setSeries(series).build());
    } catch (StoreException lost) {
      // The copy is whole, and at worst the next one comes whole too.
    }
  }
}
