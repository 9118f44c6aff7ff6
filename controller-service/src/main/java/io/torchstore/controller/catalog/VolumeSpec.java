package io.torchstore.controller.catalog;

import java.util.SortedMap;

/** What a volume registered. Capacities are by GPU, with the host's under the empty name. */
public record VolumeSpec(
    String id,
    long incarnation,
    String address,
    String node,
    String socketPath,
    boolean hasRdma,
    SortedMap<String, Long> capacityBytes) {}
