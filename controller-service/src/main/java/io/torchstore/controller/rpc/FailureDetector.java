package io.torchstore.controller.rpc;

import static java.util.concurrent.CompletableFuture.delayedExecutor;
import static java.util.concurrent.TimeUnit.MILLISECONDS;

import io.torchstore.controller.catalog.Catalog;
import io.torchstore.controller.catalog.Records;
import io.torchstore.controller.catalog.VolumeSpec;
import io.torchstore.controller.copies.CopyDirectory;
import io.torchstore.controller.raft.CatalogLog;
import io.torchstore.controller.raft.LeaderEpoch;
import io.torchstore.controller.watch.Watchers;
import io.torchstore.protocol.StoreException;
import io.torchstore.wire.VolumeRef;
import io.torchstore.wire.internal.FollowRequest;
import io.torchstore.wire.log.LogRecord;
import java.time.Duration;
import java.util.List;
import java.util.Set;
import java.util.concurrent.ConcurrentHashMap;
import java.util.concurrent.Executor;
import java.util.function.Consumer;
import org.slf4j.Logger;
import org.slf4j.LoggerFactory;

/** Keeps the catalog's idea of which volumes are there in step with who follows this leader. */
public final class FailureDetector {
  private static final Logger LOG = LoggerFactory.getLogger(FailureDetector.class);

  /** How long volumes have to find a new leader. */
  private static final Duration GRACE = Duration.ofSeconds(5);

  private final CatalogLog log;
  private final Watchers watchers;
  private final CopyDirectory copies;
  private final Executor afterGrace;
  private final Set<LeaderEpoch> due = ConcurrentHashMap.newKeySet();

  public FailureDetector(CatalogLog log, Watchers watchers, CopyDirectory copies) {
    this(
        log,
        watchers,
        copies,
        delayedExecutor(GRACE.toMillis(), MILLISECONDS, Thread::startVirtualThread));
  }

  FailureDetector(CatalogLog log, Watchers watchers, CopyDirectory copies, Executor afterGrace) {
    this.afterGrace = afterGrace;
    this.log = log;
    this.watchers = watchers;
    this.copies = copies;
  }

  /**
   * Registers the volume, and gives its follower all that it has missed. The lock keeps the end of
   * its old stream from marking it away after this one has begun.
   */
  synchronized void arrive(
      FollowRequest request, Watchers.Follower follower, Consumer<Catalog> catchUp) {
    VolumeRef volume = request.getVolume().getRef();
    boolean known =
        log.read(catalog -> {
          catalog.checkStoreId(request.getStoreId());
          return catalog.isPresent(volume.getId(), volume.getIncarnation());
        });
    // The catalog knows what a present volume holds, and that may be a million pieces.
    FollowRequest.Builder news = request.toBuilder();
    if (known) {
      List<Long> written = unwritten(volume, Records.onDisk(request));
      news.clearPieces().addAllPieces(written).setPiecesOnDisk(written.size());
    }
    log.submit(LogRecord.newBuilder().setRegister(news));
    log.read(catalog -> {
      if (!catalog.isPresent(volume.getId(), volume.getIncarnation())) {
        throw CatalogLog.deposed();
      }
      catchUp.accept(catalog);
      copies.dropAll(volume.getId());
      watchers.follow(volume.getId(), follower);
      return true;
    });
    if (!known) {
      LOG.info("Volume {} is up, with {} pieces.", volume.getId(), request.getPiecesCount());
    }
  }

  /** Those of the pieces that the catalog does not know to be on the volume's disk. */
  List<Long> unwritten(VolumeRef volume, List<Long> pieces) {
    return log.read(
        catalog -> pieces.stream().filter(id -> catalog.isUnwritten(id, volume.getId())).toList());
  }

  synchronized void depart(VolumeRef volume, Watchers.Follower follower, LeaderEpoch epoch) {
    if (watchers.unfollow(volume.getId(), follower)) {
      markAway(volume, epoch);
    }
  }

  /** Finds the volumes that went while no member was watching. None can follow a lone one yet. */
  public void reconcile(LeaderEpoch epoch) {
    if (log.isLone()) {
      markAbsentees(epoch);
    } else {
      reconcileLater(epoch);
    }
  }

  /** One call serves all volumes. With one for each refusal, they would multiply every round. */
  private void reconcileLater(LeaderEpoch epoch) {
    if (due.add(epoch)) {
      afterGrace.execute(() -> {
        due.remove(epoch);
        markAbsentees(epoch);
      });
    }
  }

  private synchronized void markAbsentees(LeaderEpoch epoch) {
    for (VolumeSpec volume : log.read(Catalog::volumes)) {
      if (!watchers.isFollowing(volume.id())) {
        markAway(Records.info(volume).getRef(), epoch);
      }
    }
  }

  private void markAway(VolumeRef volume, LeaderEpoch epoch) {
    copies.dropAll(volume.getId());
    try {
      if (!epoch.hasEnded()) {
        boolean wasPresent =
            log.read(catalog -> catalog.isPresent(volume.getId(), volume.getIncarnation()));
        log.submit(LogRecord.newBuilder().setAway(volume));
        if (wasPresent) {
          LOG.info("Volume {} is away.", volume.getId());
        }
      }
    } catch (StoreException overloadedOrStopping) {
      reconcileLater(epoch);
    }
  }
}
