package io.torchstore.cli.files;

import static java.nio.charset.StandardCharsets.UTF_8;

import io.torchstore.cli.client.Output;
import io.torchstore.protocol.Limits;
import io.torchstore.protocol.Sizes;
import java.io.IOException;
import java.nio.charset.CharacterCodingException;
import java.nio.file.Files;
import java.nio.file.Path;
import java.util.ArrayList;
import java.util.LinkedHashMap;
import java.util.List;
import java.util.Map;
import tools.jackson.core.JacksonException;
import tools.jackson.databind.JsonNode;
import tools.jackson.databind.json.JsonMapper;
import tools.jackson.databind.node.ObjectNode;

/**
 * What a model has besides tensors. It travels in the version's metadata, so that it is committed
 * with them and no reader sees an extra entry.
 *
 * <pre>
 * {"safetensors": {"format": "pt"}, "files": {"config.json": "TEXT"}}
 * </pre>
 */
final class Extras {
  private static final String HEADER = "safetensors";
  private static final String FILES = "files";

  /** No other name is taken from a version, whose writer must not choose what an export writes. */
  private static final List<String> FILE_NAMES = List.of("config.json", "generation_config.json");

  /** The headers' {@code __metadata__}. */
  final Map<String, String> header = new LinkedHashMap<>();

  /** Their texts by their names. */
  final Map<String, String> files = new LinkedHashMap<>();

  /** The names of those that were not kept. */
  final List<String> leftOut = new ArrayList<>();

  private final Map<String, String> flaws = new LinkedHashMap<>();

  private Extras() {}

  String whyLeftOut(String name) {
    return flaws.getOrDefault(
        name,
        "it does not fit a version's %s of metadata"
            .formatted(Sizes.format(Limits.METADATA_BYTES)));
  }

  /** Keeps what fits, and the most useful first. */
  static Extras of(Checkpoint checkpoint) throws IOException {
    var extras = new Extras();
    if (checkpoint.folder.isPresent()) {
      for (String name : FILE_NAMES) {
        Path file = checkpoint.folder.get().resolve(name);
        if (Files.isRegularFile(file) && !extras.keepsFile(name, file)) {
          extras.leftOut.add(name);
        }
      }
    }
    checkpoint
        .metadata()
        .forEach((name, text) -> {
          if (!extras.keeps(extras.header, name, text)) {
            extras.leftOut.add(Header.METADATA + "." + name);
          }
        });
    return extras;
  }

  private boolean keepsFile(String name, Path file) throws IOException {
    if (Files.size(file) > Limits.METADATA_BYTES) {
      return false;
    }
    try {
      // transformers cannot read a byte order mark.
      String text = Files.readString(file).replaceFirst("^\uFEFF", "");
      if (Json.PYTHONS.readTree(text).isObject()) {
        return keeps(files, name, text);
      }
      flaws.put(name, "it is no JSON object");
    } catch (CharacterCodingException malformed) {
      flaws.put(name, "it is not UTF-8");
    } catch (JacksonException malformed) {
      flaws.put(name, "it is not JSON: " + malformed.getOriginalMessage());
    }
    return false;
  }

  private boolean keeps(Map<String, String> section, String name, String text) {
    section.put(name, text);
    if (toJson().getBytes(UTF_8).length > Limits.METADATA_BYTES) {
      section.remove(name);
    }
    return section.containsKey(name);
  }

  String toJson() {
    ObjectNode root = JsonMapper.shared().createObjectNode();
    header.forEach((name, text) -> root.withObjectProperty(HEADER).put(name, text));
    files.forEach((name, text) -> root.withObjectProperty(FILES).put(name, text));
    return root.toString();
  }

  /** From any version's metadata, which may hold none of this. */
  static Extras parse(String json) {
    JsonNode root = treeOf(json);
    var extras = new Extras();
    // transformers asks for it.
    extras.header.put("format", "pt");
    root.path(HEADER)
        .forEachEntry((name, value) ->
            extras.header.put(name, value.isString() ? value.asString() : value.toString()));
    for (String name : FILE_NAMES) {
      root.path(FILES).path(name).stringValueOpt().ifPresent(text -> extras.files.put(name, text));
    }
    return extras;
  }

  /** Python writes longer numbers and deeper nests than Jackson reads. */
  private static JsonNode treeOf(String json) {
    try {
      return Json.PYTHONS.readTree(json);
    } catch (JacksonException unreadable) {
      Output.say("left out the version's metadata: " + unreadable.getOriginalMessage());
      return JsonMapper.shared().missingNode();
    }
  }
}
