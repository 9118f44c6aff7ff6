package io.torchstore.controller.view;

import static com.google.common.base.Strings.emptyToNull;

import io.swagger.v3.oas.annotations.media.Schema;
import io.torchstore.wire.VersionInfo;
import java.util.Map;
import org.jspecify.annotations.Nullable;
import tools.jackson.core.JacksonException;
import tools.jackson.core.json.JsonReadFeature;
import tools.jackson.core.type.TypeReference;
import tools.jackson.databind.json.JsonMapper;

/** One committed version of a key. */
public record Version(
    long version,
    @Schema(nullable = true) @Nullable Long step,
    @Schema(description = "That of its writers; null for a lone one", nullable = true)
        @Nullable String run,
    long sizeBytes,
    boolean pinned,
    @Schema(description = "It was put as durable, or is on disk in the place of one that was")
        boolean durable,
    @Schema(description = "No volume holds some piece of it") boolean lost,
    @Schema(description = "NaN and the infinities appear as strings")
        Map<String, Object> metadata) {

  /** Python writes a loss of NaN as JSON does not. */
  private static final JsonMapper JSON =
      JsonMapper.builder().enable(JsonReadFeature.ALLOW_NON_NUMERIC_NUMBERS).build();

  public static Version of(VersionInfo info) {
    return new Version(
        info.getNumber(),
        info.hasStep() ? info.getStep() : null,
        emptyToNull(info.getRun()),
        info.getSizeBytes(),
        info.getPinned(),
        info.getDurable(),
        info.getLost(),
        parse(info.getMetadata()));
  }

  private static Map<String, Object> parse(String metadata) {
    try {
      return metadata.isEmpty() ? Map.of() : JSON.readValue(metadata, new TypeReference<>() {});
    } catch (JacksonException notAnObject) {
      return Map.of("unreadable", metadata);
    }
  }
}
