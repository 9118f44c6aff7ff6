package io.torchstore.controller.catalog;

import static java.util.Objects.requireNonNull;

import java.util.SortedMap;

/** What a volume registered. Its memory is by GPU, with the host's under the empty name. */
public record VolumeSpec(
    String id,
    long incarnation,
    String address,
    String node,
    String socketPath,
    boolean hasRdma,
    SortedMap<String, Long> memoryBytes,
    long diskBytes) {
  boolean hasDisk() {
    return diskBytes > 0;
  }

  /** The volume itself moves the host's pieces between its memory and its disk. */
  public long capacityBytes(String gpu) {
    return Math.max(requireNonNull(memoryBytes.get(gpu)), gpu.isEmpty() ? diskBytes : 0);
  }
}
