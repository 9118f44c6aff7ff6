package io.torchstore.controller.rpc;

import static org.assertj.core.api.Assertions.assertThat;

import io.micrometer.core.instrument.simple.SimpleMeterRegistry;
import io.torchstore.controller.catalog.Settings;
import io.torchstore.controller.copies.CopyDirectory;
import io.torchstore.controller.raft.CatalogLog;
import io.torchstore.controller.raft.LeaderEpoch;
import io.torchstore.controller.raft.LogSettings;
import io.torchstore.controller.watch.Watchers;
import io.torchstore.protocol.access.Credentials;
import io.torchstore.wire.PoolInfo;
import io.torchstore.wire.VolumeInfo;
import io.torchstore.wire.VolumeRef;
import io.torchstore.wire.internal.FollowRequest;
import io.torchstore.wire.log.LogRecord;
import java.nio.file.Path;
import java.util.ArrayDeque;
import java.util.List;
import java.util.Queue;
import org.junit.jupiter.api.Test;
import org.junit.jupiter.api.io.TempDir;

class FailureDetectorTest {
  private final CopyDirectory copies = new CopyDirectory();
  private final Watchers watchers = new Watchers(copies, _ -> {});

  private CatalogLog logIn(Path folder) {
    return new CatalogLog(
        LogSettings.lone(folder, false),
        new Settings(2, 600_000, 1, 600_000, 600_000, true),
        watchers,
        Credentials.NONE,
        new SimpleMeterRegistry());
  }

  @Test
  void refusedRollCallIsRepeatedOnceForAllVolumesUntilTheEpochEnds(@TempDir Path folder) {
    CatalogLog refusing = logIn(folder.resolve("refusing"));
    try (refusing) {
      for (String id : List.of("a", "b", "c")) {
        var volume =
            VolumeInfo.newBuilder()
                .setRef(VolumeRef.newBuilder().setId(id).setIncarnation(1))
                .addPools(PoolInfo.newBuilder().setCapacityBytes(1 << 20));
        refusing.submit(
            LogRecord.newBuilder().setRegister(FollowRequest.newBuilder().setVolume(volume)));
      }
    }
    Queue<Runnable> later = new ArrayDeque<>();

    try (CatalogLog leading = logIn(folder.resolve("leading"))) {
      LeaderEpoch epoch = leading.epoch();
      new FailureDetector(refusing, watchers, copies, later::add).reconcile(epoch);
      assertThat(later).hasSize(1);
      later.remove().run();
      assertThat(later).hasSize(1);
    }

    later.remove().run();
    assertThat(later).isEmpty();
  }
}
