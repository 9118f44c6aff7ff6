package io.torchstore.client;

import io.torchstore.wire.VersionInfo;
import java.util.Optional;
import java.util.OptionalLong;

/**
 * One committed version of a key.
 *
 * @param number given by the store. Numbers rise, may skip, and never repeat.
 * @param run that of its writers, or nothing for a lone one
 * @param metadataJson a JSON object
 * @param sizeBytes what is stored, without padding
 */
public record Version(
    long number,
    OptionalLong step,
    Optional<String> run,
    String metadataJson,
    long sizeBytes,
    boolean pinned) {
  static Version of(VersionInfo info) {
    return new Version(
        info.getNumber(),
        info.hasStep() ? OptionalLong.of(info.getStep()) : OptionalLong.empty(),
        Optional.of(info.getRun()).filter(run -> !run.isEmpty()),
        info.getMetadata().isEmpty() ? "{}" : info.getMetadata(),
        info.getSizeBytes(),
        info.getPinned());
  }
}
