package io.torchstore.controller.placement;

import java.util.Set;

/** Where a writer is and what its strategy asks for. An empty string asks for nothing. */
public record Hints(
    Set<String> localVolumes,
    String gpu,
    String preferredVolume,
    String onlyVolume,
    boolean onlyLocal,
    boolean onlyGpu) {}
