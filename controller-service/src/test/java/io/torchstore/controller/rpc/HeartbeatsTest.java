package io.torchstore.controller.rpc;

import static org.assertj.core.api.Assertions.assertThat;
import static org.assertj.core.api.Assertions.assertThatThrownBy;

import io.micrometer.core.instrument.simple.SimpleMeterRegistry;
import io.torchstore.controller.catalog.Settings;
import io.torchstore.controller.copies.CopyDirectory;
import io.torchstore.controller.raft.CatalogLog;
import io.torchstore.controller.raft.LogSettings;
import io.torchstore.controller.watch.Watchers;
import io.torchstore.protocol.access.Credentials;
import io.torchstore.wire.AbandonRequest;
import io.torchstore.wire.Put;
import io.torchstore.wire.log.LogRecord;
import java.nio.file.Path;
import org.junit.jupiter.api.AfterEach;
import org.junit.jupiter.api.BeforeEach;
import org.junit.jupiter.api.Test;
import org.junit.jupiter.api.Timeout;
import org.junit.jupiter.api.io.TempDir;

@Timeout(60)
class HeartbeatsTest {
  private CatalogLog log;
  private Heartbeats heartbeats;

  @BeforeEach
  void start(@TempDir Path folder) {
    log =
        new CatalogLog(
            LogSettings.lone(folder, false),
            new Settings(2, 600_000, 1, 600_000, 600_000, true),
            new Watchers(new CopyDirectory(), _ -> {}),
            Credentials.NONE,
            new SimpleMeterRegistry());
    heartbeats = new Heartbeats(log);
  }

  @AfterEach
  void stop() {
    log.close();
  }

  private static Put put(String key, int rank, long ageMillis) {
    var put = Put.newBuilder().setId(key + rank).setInstance("p" + rank).setAgeMillis(ageMillis);
    put.getKeyBuilder().setName(key);
    put.getWriterBuilder().setRun("run").setRank(rank).setSize(2);
    return put.build();
  }

  /** Returns a time after that put. */
  private long beginWithRank0() {
    var failed = AbandonRequest.newBuilder().setPut(put("policy", 0, 0));
    log.submit(LogRecord.newBuilder().setAbandon(failed));
    long putMillis = log.nowMillis();
    while (log.nowMillis() < putMillis + 50) {
      Thread.onSpinWait();
    }
    return putMillis + 1;
  }

  @Test
  void putOfAnotherKeyShowsThatARankOutlivedALateOnesStart() {
    long beganMillis = beginWithRank0();
    heartbeats.judge(put("critic", 0, 0));

    Put late = heartbeats.judge(put("policy", 1, log.nowMillis() - beganMillis));

    assertThat(late.getDeadStart()).isEmpty();
  }

  @Test
  void ageThatNoSignCouldFollowIsRefused() {
    beginWithRank0();

    assertThatThrownBy(() -> heartbeats.judge(put("policy", 1, Long.MIN_VALUE / 2)))
        .hasMessageContaining("age in milliseconds");
  }
}
