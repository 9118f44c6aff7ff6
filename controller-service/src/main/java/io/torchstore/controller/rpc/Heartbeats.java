package io.torchstore.controller.rpc;

import com.google.common.cache.Cache;
import com.google.common.cache.CacheBuilder;
import com.google.common.util.concurrent.Uninterruptibles;
import io.torchstore.controller.catalog.Forming;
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
 * one's process overlaps in time with some other rank's. Owns when each process was last heard.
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
    boolean awaited = log.read(catalog -> catalog.awaitsRanks(key, writer, put.getInstance()));
    if (awaited) {
      heardMillis.put(put.getInstance(), log.nowMillis());
    }
    return awaited;
  }

  /** Sets the put's {@code dead_start}. It may wait for a sign of the run's other ranks. */
  Put judge(Put sent) {
    Put put = sent.toBuilder().clearDeadStart().build();
    if (put.getWriter().getSize() < 2 || !put.hasAgeMillis()) {
      return put;
    }
    KeyName key = Records.key(put.getKey());
    Writer writer = Records.member(put.getWriter());
    long beganMillis = log.nowMillis() - put.getAgeMillis();
    while (true) {
      Optional<Forming> forming =
          log.read(catalog -> catalog.forming(key, writer, put.getInstance()));
      long lastSignMillis = forming.map(this::lastSignMillis).orElse(Long.MAX_VALUE);
      if (lastSignMillis >= beganMillis) {
        return put;
      }
      if (log.nowMillis() - Math.max(lastSignMillis, leadingSinceMillis) >= SILENCE_MILLIS) {
        return put.toBuilder().setDeadStart(forming.orElseThrow().firstInstance()).build();
      }
      Uninterruptibles.sleepUninterruptibly(LOOK_AGAIN);
    }
  }

  private long lastSignMillis(Forming start) {
    return heardMillis.getAllPresent(start.instances()).values().stream()
        .reduce(start.lastPutMillis(), Math::max);
  }
}
