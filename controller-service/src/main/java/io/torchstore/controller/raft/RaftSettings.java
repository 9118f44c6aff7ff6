package io.torchstore.controller.raft;

import io.torchstore.protocol.Limits;
import java.util.List;
import java.util.concurrent.TimeUnit;
import org.apache.ratis.RaftConfigKeys;
import org.apache.ratis.conf.RaftProperties;
import org.apache.ratis.server.RaftServerConfigKeys;
import org.apache.ratis.server.RaftServerConfigKeys.Log;
import org.apache.ratis.server.RaftServerConfigKeys.Snapshot;
import org.apache.ratis.util.SizeInBytes;
import org.apache.ratis.util.TimeDuration;

/** How Ratis is tuned. */
final class RaftSettings {
  /** The pause before a member that did not answer is tried again. */
  static final long RETRY_MILLIS = 200;

  private static final TimeDuration NEVER = TimeDuration.valueOf(36_500, TimeUnit.DAYS);

  private RaftSettings() {}

  static RaftProperties of(LogSettings settings) {
    var properties = new RaftProperties();
    RaftServerConfigKeys.setStorageDir(properties, List.of(settings.folder().toFile()));
    RaftConfigKeys.Rpc.setType(properties, new RatisNetwork());
    // A laptop that sleeps must find its store as it left it.
    RaftServerConfigKeys.setCloseThreshold(properties, NEVER);
    if (settings.isLone()) {
      // There is no rival to wait for. An idle leader wakes at the second pace.
      elect(properties, 1, 2000, NEVER);
    } else {
      elect(properties, 250, 1000, millis(2000));
    }
    RaftServerConfigKeys.Rpc.setSleepTime(properties, millis(RETRY_MILLIS));
    // Resizer lets no member vote before it has caught up.
    RaftServerConfigKeys.LeaderElection.setMemberMajorityAdd(properties, true);
    // The catalog knows repeated requests by their own ids.
    RaftServerConfigKeys.RetryCache.setExpiryTime(properties, millis(10_000));
    RaftServerConfigKeys.Write.setElementLimit(properties, Limits.WAITING_CHANGES);

    // A member whose folder ends with its process comes back as one that has promised nothing.
    Log.setUnsafeFlushEnabled(properties, !settings.kept());
    Log.setLogMetadataEnabled(properties, false);
    // An entry holds a whole request, of up to gRPC's 4 MiB.
    Log.Appender.setBufferByteLimit(properties, SizeInBytes.valueOf("5MB"));
    Log.Appender.setSnapshotChunkSizeMax(properties, SizeInBytes.valueOf("4MB"));
    Log.setWriteBufferSize(properties, SizeInBytes.valueOf("6MB"));
    // The open segment's entries stay on the heap. A larger entry gets a segment of its own.
    Log.setSegmentSizeMax(properties, SizeInBytes.valueOf("512KB"));
    Log.setSegmentCacheNumMax(properties, 1);
    Log.setPurgeUptoSnapshotIndex(properties, true);
    Log.setPurgeGap(properties, 1);
    // CatalogMachine says when one is due. This leaves only the one at a planned stop.
    Snapshot.setAutoTriggerEnabled(properties, settings.kept());
    Snapshot.setAutoTriggerThreshold(properties, Long.MAX_VALUE);
    return properties;
  }

  /** A member stands after one to two times these. A leader that pauses for longer steps down. */
  private static void elect(
      RaftProperties properties, long firstMillis, long laterMillis, TimeDuration pause) {
    RaftServerConfigKeys.Rpc.setFirstElectionTimeoutMin(properties, millis(firstMillis));
    RaftServerConfigKeys.Rpc.setFirstElectionTimeoutMax(properties, millis(2 * firstMillis));
    RaftServerConfigKeys.Rpc.setTimeoutMin(properties, millis(laterMillis));
    RaftServerConfigKeys.Rpc.setTimeoutMax(properties, millis(2 * laterMillis));
    RaftServerConfigKeys.LeaderElection.setLeaderStepDownWaitTime(properties, pause);
  }

  private static TimeDuration millis(long millis) {
    return TimeDuration.valueOf(millis, TimeUnit.MILLISECONDS);
  }
}
