package io.torchstore.volume.fanout;

import io.torchstore.protocol.Limits;
import io.torchstore.protocol.StoreException;
import io.torchstore.transport.memory.Spans;
import io.torchstore.transport.remote.Leased;
import io.torchstore.volume.ledger.Copy;
import io.torchstore.volume.ledger.CopyCache;
import io.torchstore.wire.ErrorCode;
import io.torchstore.wire.LeaseRef;
import io.torchstore.wire.VolumeInfo;
import io.torchstore.wire.internal.ReadyBytes;
import java.lang.foreign.MemorySegment;
import java.time.Duration;
import java.util.ArrayDeque;
import java.util.ArrayList;
import java.util.Comparator;
import java.util.Deque;
import java.util.HashSet;
import java.util.List;
import java.util.Set;
import java.util.function.Supplier;

/** Fills one copy from its start to its end, from one source after another. */
final class Pull {
  private static final Duration RETRY = Duration.ofMillis(250);

  private final Copy copy;
  private final Spans target;
  private final CopyCache copies;
  private final Upstreams upstreams;
  private final PullDeltas deltas;
  private final Duration refusedAtOnce;
  private final Duration refusedTooLong;
  private final Duration silentTooLong;
  private final Deque<Chunk> inFlight = new ArrayDeque<>();
  private long doneBytes;
  private long movedNanos = System.nanoTime();

  Pull(Copy copy, Spans target, CopyCache copies, Upstreams upstreams, PullDeltas deltas) {
    this.deltas = deltas;
    this.copy = copy;
    this.target = target;
    this.copies = copies;
    this.upstreams = upstreams;
    refusedAtOnce = upstreams.silence.dividedBy(5);
    refusedTooLong = refusedAtOnce.multipliedBy(3);
    silentTooLong = upstreams.silence.multipliedBy(6);
  }

  /** When it returns or throws, nothing writes to the copy. An interrupt cancels it. */
  void run(List<VolumeInfo> first, Supplier<List<VolumeInfo>> again) throws InterruptedException {
    var sources = new ArrayList<>(first);
    Set<String> tried = new HashSet<>();
    long notRefusedNanos = System.nanoTime();
    while (true) {
      long roundNanos = System.nanoTime();
      long doneBefore = doneBytes;
      String cause = "";
      for (VolumeInfo source : sources) {
        try {
          pullFrom(source);
          return;
        } catch (StoreException failure) {
          cause = "volume %s: %s".formatted(source.getRef().getId(), failure.getMessage());
          tried.add(source.getRef().getId());
        }
        if (Thread.interrupted()) {
          throw new InterruptedException();
        }
      }
      if (doneBytes > doneBefore || hasPassed(roundNanos, refusedAtOnce)) {
        notRefusedNanos = System.nanoTime();
      }
      Thread.sleep(RETRY);
      List<VolumeInfo> latest = again.get();
      sources = new ArrayList<>(latest.isEmpty() ? sources : latest);
      sources.sort(Comparator.comparing(source -> tried.contains(source.getRef().getId())));
      if (tried.contains(sources.getFirst().getRef().getId())
          && (hasPassed(notRefusedNanos, refusedTooLong) || hasPassed(movedNanos, silentTooLong))) {
        throw new StoreException(
            ErrorCode.UNAVAILABLE, "no holder could send a piece of it (%s)".formatted(cause));
      }
    }
  }

  private static boolean hasPassed(long sinceNanos, Duration time) {
    return System.nanoTime() - sinceNanos >= time.toNanos();
  }

  private void pullFrom(VolumeInfo source) throws InterruptedException {
    Upstream upstream = upstreams.borrow(source);
    LeaseRef lease = upstream.session.newLease();
    try {
      long startNanos = System.nanoTime();
      long askedNanos = startNanos;
      while (doneBytes < copy.sizeBytes()) {
        ReadyBytes ready = upstream.awaitBytes(lease, copy.id(), doneBytes).orElse(null);
        if (ready == null) {
          askedNanos = System.nanoTime();
        } else if (ready.getReadyBytes() > doneBytes) {
          var piece = new Leased(upstream.session, lease, ready.getGrant(), upstreams.silence);
          readUpTo(Math.min(ready.getReadyBytes(), copy.sizeBytes()), upstream, piece);
          if (doneBytes == copy.sizeBytes()) {
            deltas.keep(piece);
          }
          askedNanos = System.nanoTime();
        } else if (hasPassed(askedNanos, silentTooLong)) {
          throw new StoreException(ErrorCode.UNAVAILABLE, "its own copy has stopped arriving");
        }
      }
      upstream.notePulled(startNanos);
    } finally {
      inFlight.forEach(Chunk::cancel);
      inFlight.forEach(Chunk::awaitEnd);
      inFlight.clear();
      upstream.session.release(lease);
      upstreams.giveBack(upstream);
    }
  }

  private void readUpTo(long end, Upstream upstream, Leased piece) throws InterruptedException {
    for (long next = doneBytes; next < end; ) {
      var blocks = new ArrayList<MemorySegment>();
      target.inPlace(next, (int) Math.min(end - next, Limits.PULL_CHUNK_BYTES), blocks::add);
      inFlight.add(upstream.start(piece, next, blocks.getFirst(), deltas));
      next = inFlight.getLast().end;
      while (!inFlight.isEmpty()
          && (next == end
              || inFlight.size() == Upstream.CHUNKS
              || inFlight.getFirst().hasEnded())) {
        inFlight.getFirst().await();
        doneBytes = inFlight.removeFirst().end;
        movedNanos = System.nanoTime();
        copies.advance(copy, doneBytes);
      }
    }
  }
}
