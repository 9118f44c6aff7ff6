package io.torchstore.volume;

import io.torchstore.protocol.access.Credentials;
import io.torchstore.transport.VolumeContext;
import io.torchstore.volume.fanout.DeltaMode;
import java.net.InetAddress;
import java.nio.file.Path;
import java.time.Duration;
import java.util.List;
import java.util.Optional;

/**
 * What the owner of a process of volumes chooses.
 *
 * @param memoryBytes each volume's cap on the host
 * @param gpuMemoryBytes each volume's cap on each GPU that the process sees
 */
public record VolumeSettings(
    List<Identity> volumes,
    long memoryBytes,
    long gpuMemoryBytes,
    Optional<Disk> disk,
    String node,
    Network network,
    VolumeContext.Guard guard,
    Pulls pulls) {
  /** Local clients find a volume at its socket. */
  public record Identity(String id, Path socket) {}

  /**
   * Where the volumes keep their pieces.
   *
   * @param limitBytes each volume's cap, or else they share four fifths of what there is room for
   */
  public record Disk(Path dataFolder, Optional<Long> limitBytes) {
    /** The first volume's folder does not depend on how many others there are. */
    public Path folderOf(int index) {
      return dataFolder.resolve(index == 0 ? "volume" : "volume-" + index);
    }

    /** What a volume has written counts as its own room, so a restart gives it the same cap. */
    long limit(long usedBytes, long freeBytes, int volumes) {
      return limitBytes.orElse((usedBytes + freeBytes / volumes) / 5 * 4);
    }
  }

  /**
   * Where the volumes listen, and where others find them.
   *
   * @param host may be a wildcard
   * @param dataPort 0 for any
   */
  public record Network(InetAddress host, String advertisedHost, int dataPort) {}

  /**
   * How the volumes pull from others.
   *
   * @param silence how long a source may be silent before another is tried
   */
  public record Pulls(
      Credentials credentials,
      Optional<String> forcedTransport,
      DeltaMode deltas,
      Duration silence) {}
}
