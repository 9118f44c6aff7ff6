package io.torchstore.cli.probe;

import org.jspecify.annotations.Nullable;

/**
 * What came of reading from one pool into another by one transport.
 *
 * @param result "works", "slow", "fails" or "untested"
 * @param cause of any but the first
 */
record PathResult(
    End from,
    End to,
    String transport,
    String result,
    @Nullable Long bytesPerSecond,
    String cause) {
  /**
   * @param volume null for the command's own process
   * @param gpu a UUID, or null for host memory
   */
  record End(@Nullable String volume, String node, @Nullable String gpu) {
    String owner() {
      return volume == null ? "this process" : volume + " on " + node;
    }

    @Override
    public String toString() {
      return gpu == null ? owner() : "%s, GPU %.8s".formatted(owner(), gpu);
    }
  }

  PathResult slowFor(String why) {
    return new PathResult(from, to, transport, "slow", bytesPerSecond, why);
  }

  boolean is(String what) {
    return result.equals(what);
  }
}
