package io.torchstore.volume.fanout;

import static io.torchstore.wire.Direction.DIRECTION_IN;

import com.google.common.base.Ticker;
import io.torchstore.protocol.StoreException;
import io.torchstore.protocol.access.Credentials;
import io.torchstore.service.metrics.Traffic;
import io.torchstore.transport.RemoteTransport;
import io.torchstore.transport.registry.Transports;
import io.torchstore.transport.remote.GrpcCalls;
import io.torchstore.transport.remote.HolderSession;
import io.torchstore.transport.remote.Tally;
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

/** Owns this process's sessions to the volumes that it pulls from, and the bound on its chunks. */
public final class Upstreams implements AutoCloseable {
  /** How long a source may be silent before another is tried. */
  public static final Duration SILENCE = Duration.ofSeconds(5);

  private static final Logger LOG = LoggerFactory.getLogger(Upstreams.class);
  private static final int CHUNKS = 32;
  private static final Duration IDLE = Duration.ofHours(1);

  final Semaphore chunks = new Semaphore(CHUNKS, true);
  final Traffic traffic;
  final Duration silence;
  final DeltaMode deltas;
  final LinkSpeed speed =
      new LinkSpeed(
          Ticker.systemTicker(),
          Math.min(Runtime.getRuntime().availableProcessors(), Upstream.CHUNKS));

  private final Credentials credentials;
  private final Optional<String> forced;
  private final Map<VolumeRef, Upstream> current = new HashMap<>();
  private final Set<String> fallbacksLogged = ConcurrentHashMap.newKeySet();

  public Upstreams(
      Credentials credentials,
      Optional<String> forced,
      DeltaMode deltas,
      Duration silence,
      Traffic traffic) {
    this.deltas = deltas;
    this.credentials = credentials;
    this.forced = forced;
    this.silence = silence;
    this.traffic = traffic;
  }

  /** A session that has failed is never used again: the leases that it left then lapse with it. */
  synchronized Upstream borrow(VolumeInfo volume) {
    Upstream upstream = current.get(volume.getRef());
    if (upstream == null || upstream.hasFailed()) {
      List<RemoteTransport> toTry = Transports.toPullBy(forced, volume);
      var calls = new GrpcCalls(volume.getAddress(), credentials);
      Tally tally = (transport, found) -> traffic.lookedUp(transport, found ? 1 : 0, found ? 0 : 1);
      upstream =
          new Upstream(
              this,
              new HolderSession(volume, "volume-" + UUID.randomUUID(), false, calls, tally),
              toTry);
      current.put(volume.getRef(), upstream);
    }
    upstream.users++;
    return upstream;
  }

  void giveBack(Upstream upstream) {
    synchronized (this) {
      upstream.usedNanos = System.nanoTime();
      if (--upstream.users > 0 || !upstream.hasFailed()) {
        return;
      }
      current.remove(upstream.session.info().getRef(), upstream);
    }
    upstream.session.close();
  }

  void fellBack(RemoteTransport from, RemoteTransport to, StoreException cause) {
    traffic.fellBackTo(to.name(), DIRECTION_IN, 1);
    if (fallbacksLogged.add(from.name())) {
      LOG.warn("Pulling by {}, since {} failed: {}", to.name(), from.name(), cause.getMessage());
    }
  }

  public void closeIdle() {
    closeUnusedFor(IDLE);
  }

  private void closeUnusedFor(Duration time) {
    List<Upstream> idle;
    synchronized (this) {
      idle =
          current.values().stream()
              .filter(upstream ->
                  upstream.users == 0 && System.nanoTime() - upstream.usedNanos >= time.toNanos())
              .toList();
      current.values().removeAll(idle);
    }
    idle.forEach(upstream -> upstream.session.close());
  }

  /** What a pull is still leaving is left to the end of the process. */
  @Override
  public synchronized void close() {
    closeUnusedFor(Duration.ZERO);
  }
}
