package io.torchstore.volume;

import java.nio.file.Path;

/**
 * What the owner of a process of volumes chooses.
 *
 * @param count how many volumes the process holds, named from "0"
 * @param memoryBytes each volume's cap on the host
 * @param gpuMemoryBytes each volume's cap on each GPU that the process sees
 * @param socketFolder a folder that only the store's owner can enter
 */
public record VolumeSettings(
    int count, long memoryBytes, long gpuMemoryBytes, String node, Path socketFolder) {}
