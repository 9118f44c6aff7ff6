package io.torchstore.volume.membership;

import com.google.common.base.Stopwatch;
import io.torchstore.protocol.StoreException;
import io.torchstore.protocol.routing.Controllers;
import io.torchstore.wire.ControllerGrpc;
import io.torchstore.wire.DescribeRequest;
import io.torchstore.wire.DrainRequest;
import io.torchstore.wire.StoreStatus;
import io.torchstore.wire.VolumeStatus;
import java.time.Duration;
import java.util.Optional;
import java.util.UUID;
import java.util.concurrent.locks.LockSupport;
import org.slf4j.Logger;
import org.slf4j.LoggerFactory;

/**
 * Drains a volume that has been told to stop. It waits through an obstacle, as a spare may come.
 */
public final class Departure implements Runnable {
  private static final Logger LOG = LoggerFactory.getLogger(Departure.class);
  private static final Duration CALL = Duration.ofSeconds(3);
  private static final Duration POLL = Duration.ofMillis(200);

  /** Outlasts an election. Controllers that stay silent are most likely being stopped too. */
  private static final Duration SILENCE = Duration.ofSeconds(10);

  private final Controllers controllers;
  private final String volume;
  private final Duration limit;

  public Departure(Controllers controllers, String volume, Duration limit) {
    this.controllers = controllers;
    this.limit = limit;
    this.volume = volume;
  }

  @Override
  public void run() {
    LOG.info("Draining before the stop, for up to {} s.", limit.toSeconds());
    var spent = Stopwatch.createStarted();
    var silent = Stopwatch.createStarted();
    String cause = "";
    while (spent.elapsed().compareTo(limit) < 0 && silent.elapsed().compareTo(SILENCE) < 0) {
      try {
        Optional<String> unfinished = advance(spent.elapsed().compareTo(limit.dividedBy(2)) < 0);
        if (unfinished.isEmpty()) {
          LOG.info("Drained.");
          return;
        }
        cause = unfinished.get();
        silent.reset().start();
      } catch (StoreException unanswered) {
        cause = unanswered.getMessage();
      }
      LockSupport.parkNanos(POLL.toNanos());
    }
    LOG.warn("Stopping without a whole drain: {}", cause);
  }

  /** Returns what is in the way, or nothing once it is drained. */
  private Optional<String> advance(boolean canWait) {
    StoreStatus store =
        controllers.ask(
            ControllerGrpc.getGetStatusMethod(), DescribeRequest.getDefaultInstance(), CALL);
    VolumeStatus self =
        store.getVolumesList().stream()
            .filter(each -> each.getInfo().getRef().getId().equals(volume))
            .findFirst()
            .orElse(null);
    // The controller forgets a volume only once it is empty and away.
    if (self == null || self.getState() == VolumeStatus.State.DRAINED) {
      return Optional.empty();
    }
    if (self.getState() == VolumeStatus.State.UP) {
      long others =
          store.getVolumesList().stream()
                  .filter(each -> each.getState() == VolumeStatus.State.UP)
                  .count()
              - 1;
      // A drain would now fail every put, and give up replicas that no other volume can take.
      if (canWait && self.getPieces() > 0 && others < store.getReplication()) {
        return Optional.of("too few other volumes are up");
      }
      var request = DrainRequest.newBuilder().setRequestId(UUID.randomUUID().toString());
      controllers.ask(
          ControllerGrpc.getDrainMethod(),
          request.setVolume(volume).setDraining(true).build(),
          CALL);
    }
    return Optional.of(self.getObstacle().isEmpty() ? "its time is up" : self.getObstacle());
  }
}
