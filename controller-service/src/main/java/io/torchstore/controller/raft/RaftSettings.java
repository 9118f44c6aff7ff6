package io.torchstore.controller.raft;

import java.nio.file.Path;
import java.util.List;
import java.util.concurrent.TimeUnit;
import org.apache.ratis.RaftConfigKeys;
import org.apache.ratis.conf.RaftProperties;
import org.apache.ratis.server.RaftServerConfigKeys;
import org.apache.ratis.server.RaftServerConfigKeys.Log;
import org.apache.ratis.server.RaftServerConfigKeys.Snapshot;
import org.apache.ratis.util.SizeInBytes;
import org.apache.ratis.util.TimeDuration;

/** How Ratis is tuned for one member whose log ends with its process. */
final class RaftSettings {
  private RaftSettings() {}

  static RaftProperties forLoneMember(Path folder) {
    var properties = new RaftProperties();
    RaftServerConfigKeys.setStorageDir(properties, List.of(folder.toFile()));
    RaftConfigKeys.Rpc.setType(properties, new NoPeers());

    // There is no rival to wait for, and a laptop that sleeps must find its store as it left it.
    RaftServerConfigKeys.Rpc.setFirstElectionTimeoutMin(properties, millis(1));
    RaftServerConfigKeys.Rpc.setFirstElectionTimeoutMax(properties, millis(2));
    RaftServerConfigKeys.setCloseThreshold(properties, TimeDuration.valueOf(36_500, TimeUnit.DAYS));
    RaftServerConfigKeys.LeaderElection.setLeaderStepDownWaitTime(
        properties, TimeDuration.valueOf(36_500, TimeUnit.DAYS));
    // An idle leader wakes at this pace.
    RaftServerConfigKeys.Rpc.setTimeoutMin(properties, millis(2000));
    RaftServerConfigKeys.Rpc.setTimeoutMax(properties, millis(4000));
    // The catalog knows repeated requests by their own ids.
    RaftServerConfigKeys.RetryCache.setExpiryTime(properties, millis(10_000));

    Log.setUnsafeFlushEnabled(properties, true);
    Log.setLogMetadataEnabled(properties, false);
    // An entry holds a whole request, of up to gRPC's 4 MiB.
    Log.Appender.setBufferByteLimit(properties, SizeInBytes.valueOf("5MB"));
    Log.setWriteBufferSize(properties, SizeInBytes.valueOf("6MB"));
    Log.setSegmentSizeMax(properties, SizeInBytes.valueOf("8MB"));
    Log.setSegmentCacheNumMax(properties, 1);
    Log.setPurgeUptoSnapshotIndex(properties, true);
    Snapshot.setAutoTriggerEnabled(properties, true);
    Snapshot.setAutoTriggerThreshold(properties, 16_384);
    return properties;
  }

  private static TimeDuration millis(long millis) {
    return TimeDuration.valueOf(millis, TimeUnit.MILLISECONDS);
  }
}
