package io.torchstore.volume.fanout;

import static io.torchstore.wire.Direction.DIRECTION_IN;

import io.torchstore.metrics.Traffic;
import io.torchstore.protocol.StoreException;
import io.torchstore.protocol.access.Credentials;
import io.torchstore.transport.choice.Carriers;
import io.torchstore.transport.remote.Carrier;
import io.torchstore.transport.remote.GrpcCalls;
import io.torchstore.transport.remote.Tally;
import io.torchstore.transport.remote.VolumeLink;
import io.torchstore.wire.VolumeInfo;
import io.torchstore.wire.VolumeRef;
import java.time.Duration;
import java.util.HashMap;
import java.util.List;
import java.util.Map;
import java.util.Optional;
import java.util.Set;
import java.util.UUID;
import java.util.concurrent.ConcurrentHashMap;
import java.util.concurrent.Semaphore;
import org.slf4j.Logger;
import org.slf4j.LoggerFactory;

/** Owns this process's links to the volumes that it pulls from, and the bound on its chunks. */
public final class Peers implements AutoCloseable {
  /** How long a source may be silent before another is tried. */
  public static final Duration SILENCE = Duration.ofSeconds(5);

  private static final Logger LOG = LoggerFactory.getLogger(Peers.class);
  private static final int CHUNKS = 32;
  private static final Duration IDLE = Duration.ofHours(1);

  final Semaphore chunks = new Semaphore(CHUNKS, true);
  final Traffic traffic;
  final Duration silence;

  private final Credentials credentials;
  private final Optional<String> forced;
  private final Carriers carriers = new Carriers();
  private final Map<VolumeRef, Peer> current = new HashMap<>();
  private final Set<String> fallbacksLogged = ConcurrentHashMap.newKeySet();

  public Peers(
      Credentials credentials, Optional<String> forced, Duration silence, Traffic traffic) {
    this.credentials = credentials;
    this.forced = forced;
    this.silence = silence;
    this.traffic = traffic;
  }

  /** A link that has failed is never used again: the leases that it left then lapse with it. */
  synchronized Peer borrow(VolumeInfo volume) {
    Peer peer = current.get(volume.getRef());
    if (peer == null || peer.hasFailed()) {
      List<Carrier> toTry = carriers.toTry(forced, volume);
      var calls = new GrpcCalls(volume.getAddress(), credentials);
      Tally tally = (transport, found) -> traffic.lookedUp(transport, found ? 1 : 0, found ? 0 : 1);
      peer =
          new Peer(
              this,
              new VolumeLink(volume, "volume-" + UUID.randomUUID(), false, calls, tally),
              toTry);
      current.put(volume.getRef(), peer);
    }
    peer.users++;
    return peer;
  }

  void giveBack(Peer peer) {
    synchronized (this) {
      peer.usedNanos = System.nanoTime();
      if (--peer.users > 0 || !peer.hasFailed()) {
        return;
      }
      current.remove(peer.link.info().getRef(), peer);
    }
    peer.link.close();
  }

  void fellBack(Carrier from, Carrier to, StoreException cause) {
    traffic.fellBackTo(to.name(), DIRECTION_IN, 1);
    if (fallbacksLogged.add(from.name())) {
      LOG.warn("Pulling by {}, since {} failed: {}", to.name(), from.name(), cause.getMessage());
    }
  }

  public void closeIdle() {
    closeUnusedFor(IDLE);
  }

  private void closeUnusedFor(Duration time) {
    List<Peer> idle;
    synchronized (this) {
      idle =
          current.values().stream()
              .filter(
                  peer -> peer.users == 0 && System.nanoTime() - peer.usedNanos >= time.toNanos())
              .toList();
      current.values().removeAll(idle);
    }
    idle.forEach(peer -> peer.link.close());
  }

  /** What a pull is still leaving is left to the end of the process. */
  @Override
  public synchronized void close() {
    closeUnusedFor(Duration.ZERO);
    if (current.isEmpty() && chunks.tryAcquire(CHUNKS)) {
      carriers.close();
    }
  }
}
