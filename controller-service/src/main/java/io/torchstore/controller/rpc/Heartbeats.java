package io.torchstore.controller.rpc;

import com.google.common.cache.Cache;
import com.google.common.cache.CacheBuilder;
import com.google.common.util.concurrent.Uninterruptibles;
import io.torchstore.controller.catalog.Forming;
import io.torchstore.controller.catalog.Instance;
import io.torchstore.controller.catalog.KeyName;
import io.torchstore.controller.catalog.Records;
import io.torchstore.controller.catalog.Writer;
import io.torchstore.controller.raft.CatalogLog;
import io.torchstore.protocol.Limits;
import io.torchstore.wire.Put;
import java.time.Duration;
import java.util.Optional;

/**
 * Tells a late rank from one of a job that was started again before all its ranks had put. The late
 * one's process overlaps in time with some other rank's, or follows one that ended in good order.
 * Owns when each process was last heard.
 */
final class Heartbeats {
  /** Ten heartbeats. */
  private static final long SILENCE_MILLIS = 10_000;

  private static final Duration LOOK_AGAIN = Duration.ofMillis(100);

  private final CatalogLog log;
  private final Cache<String, Long> heardMillis =
      CacheBuilder.newBuilder().maximumSize(2L * Limits.WRITERS).build();
  private volatile long leadingSinceMillis;

  Heartbeats(CatalogLog log) {
    this.log = log;
    log.whenLeading(_ -> leadingSinceMillis = log.nowMillis());
  }

  /** Returns whether the process is to go on. */
  boolean hear(Put put) {
    KeyName key = Records.key(put.getKey());
    Writer writer = Records.member(put.getWriter());
    heardMillis.put(
        Records.instance(put).id(), put.getFinished() ? Long.MAX_VALUE : log.nowMillis());
    return log.read(catalog -> catalog.awaitsRanks(key, writer, put.getInstance()));
  }

  /** Sets the put's {@code dead_start}. It may wait for a sign of the run's other ranks. */
  Put judge(Put sent) {
    Put.Builder put = sent.toBuilder().clearDeadStart();
    Instance instance = Records.instance(sent);
    if (put.getWriter().getSize() < 2 || instance.ageMillis().isEmpty()) {
      return put.build();
    }
    KeyName key = Records.key(put.getKey());
    Writer writer = Records.member(put.getWriter());
    long beganMillis = log.nowMillis() - put.getAgeMillis();
    // A put of one key is a sign for the others too.
    heardMillis.put(instance.id(), log.nowMillis());
    while (true) {
      Optional<Forming> forming =
          log.read(catalog -> catalog.forming(key, writer, instance.id(), beganMillis));
      long lastSignMillis = forming.map(this::lastSignMillis).orElse(Long.MAX_VALUE);
      if (lastSignMillis >= beganMillis) {
        break;
      }
      if (log.nowMillis() - Math.max(lastSignMillis, leadingSinceMillis) >= SILENCE_MILLIS) {
        put.setDeadStart(forming.orElseThrow().firstInstance());
        break;
      }
      Uninterruptibles.sleepUninterruptibly(LOOK_AGAIN);
    }
    return put.setAgeMillis(Math.max(0, log.nowMillis() - beganMillis)).build();
  }

  private long lastSignMillis(Forming start) {
    return heardMillis.getAllPresent(start.instances()).values().stream()
        .reduce(start.lastPutMillis(), Math::max);
  }
}
