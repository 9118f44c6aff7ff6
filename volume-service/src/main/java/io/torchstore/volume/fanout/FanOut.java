package io.torchstore.volume.fanout;

import com.google.common.collect.Lists;
import io.torchstore.protocol.Limits;
import io.torchstore.protocol.StoreException;
import io.torchstore.transport.Exporter;
import io.torchstore.volume.arena.Arenas;
import io.torchstore.volume.ledger.Copy;
import io.torchstore.volume.ledger.CopyCache;
import io.torchstore.volume.ledger.LeaseId;
import io.torchstore.volume.ledger.Ledger;
import io.torchstore.volume.ledger.Piece;
import io.torchstore.volume.membership.ControllerClient;
import io.torchstore.wire.ErrorCode;
import io.torchstore.wire.FetchRequest;
import io.torchstore.wire.VolumeInfo;
import io.torchstore.wire.internal.CopyAdvice;
import io.torchstore.wire.internal.CopyReport;
import java.time.Duration;
import java.util.ArrayList;
import java.util.Collection;
import java.util.List;
import java.util.UUID;

/** Answers Volume.Fetch: decides what to pull, and sees each pull from its start to its end. */
public final class FanOut {
  private static final int HASH_BYTES = 64;
  private static final int PIECES_IN_A_CALL = 4096;
  private static final long WAIT_MILLIS = 10_000;

  /** Keeps its series apart from those of other volumes, at a source. */
  private final UUID self = UUID.randomUUID();

  private final Ledger ledger;
  private final CopyCache copies;
  private final Arenas arenas;
  private final ControllerClient controller;
  private final Upstreams upstreams;
  private final Collection<Exporter> exporters;
  private final CopyReporter reporter;
  private final Demand demand = new Demand();

  public FanOut(
      Ledger ledger,
      CopyCache copies,
      Arenas arenas,
      ControllerClient controller,
      Upstreams upstreams,
      Collection<Exporter> exporters) {
    this.exporters = exporters;
    this.ledger = ledger;
    this.copies = copies;
    this.arenas = arenas;
    this.controller = controller;
    this.upstreams = upstreams;
    reporter = new CopyReporter(copies, demand, controller);
  }

  /** The pieces that are now leased, in the order of the request. */
  public List<Piece> fetch(LeaseId lease, FetchRequest request) {
    Limits.check("the number of pieces", request.getPiecesCount(), Limits.WRITERS);
    request.getPiecesList().forEach(FanOut::check);
    List<CopyCache.Wanted> wanted =
        request.getPiecesList().stream()
            .map(each ->
                new CopyCache.Wanted(
                    each.getPiece(),
                    each.getSizeBytes(),
                    demand.add(lease, each) || each.getRelayed()))
            .toList();
    request.getPiecesList().stream()
        .filter(each -> each.getWantedBytes() > 0 && each.getSizeBytes() > Limits.PULL_CHUNK_BYTES)
        .forEach(each -> reporter.reportWant(each.getPiece()));
    var added = new ArrayList<Copy>();
    try {
      copies.beginFetch(lease, wanted, added::add);
    } finally {
      // Warming an arena would hold a virtual thread's transport for seconds.
      Lists.partition(added, PIECES_IN_A_CALL)
          .forEach(some ->
              Thread.ofPlatform()
                  .daemon()
                  .name("pull-start")
                  .start(() -> start(some, request.getKey())));
    }
    long waitMillis = Math.min(Integer.toUnsignedLong(request.getWaitMillis()), WAIT_MILLIS);
    return copies
        .finishFetch(lease, request.getOpenEnded(), Duration.ofMillis(waitMillis))
        .orElseThrow(() ->
            new StoreException(
                ErrorCode.UNAVAILABLE,
                "it is still on its way to this node",
                StoreException.UNTIL_DEADLINE));
  }

  private static void check(FetchRequest.Wanted wanted) {
    Limits.check("the size of a piece", wanted.getSizeBytes(), Limits.PIECE_BYTES);
    Limits.check("what is wanted of a piece", wanted.getWantedBytes(), Limits.PIECE_BYTES);
    Limits.check("the size of a layout's hash", wanted.getLayout().size(), HASH_BYTES);
  }

  /** A copy has its pages before it has its place, so whoever is sent here finds it. */
  private void start(List<Copy> added, String key) {
    Advice advice = askForSources(added);
    for (Copy copy : added) {
      arenas.warm(copy.extents());
      arenas
          .spans(copy.extents())
          .spans()
          .forEach(span -> exporters.forEach(each -> each.expectPulls(span.memory())));
    }
    added.forEach(copy -> Thread.ofVirtual().name("pull").start(() -> pull(copy, advice, key)));
  }

  private Advice askForSources(List<Copy> some) {
    var report = CopyReport.newBuilder();
    some.forEach(copy -> report.addPulling(copy.id()));
    try {
      return new Advice(controller.reportCopies(report));
    } catch (StoreException unreachable) {
      return new Advice(CopyAdvice.getDefaultInstance());
    }
  }

  /** A copy with no source is left out of the answer, and its readers turn to the holders. */
  private void pull(Copy copy, Advice advice, String key) {
    Thread puller = Thread.currentThread();
    copy.whenEvicted(() -> {
      puller.interrupt();
      reporter.report(copy);
    });
    StoreException failure = null;
    try {
      List<VolumeInfo> sources = advice.sources(copy);
      if (!sources.isEmpty()) {
        var deltas =
            new PullDeltas(copy, self + advice.order(copy) + key, ledger, arenas, upstreams);
        new Pull(copy, arenas.spans(copy.extents()), copies, upstreams, deltas)
            .run(sources, () -> askForSources(List.of(copy)).sources(copy));
      }
    } catch (StoreException gaveUp) {
      failure = gaveUp;
    } catch (InterruptedException evicted) {
      puller.interrupt();
    } finally {
      copies.endPull(copy, failure);
      reporter.report(copy);
    }
  }

  /** For when the controller has forgotten them. */
  public void reportAll() {
    copies.all().forEach(reporter::report);
  }
}
