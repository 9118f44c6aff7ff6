package io.torchstore.cli.files;

import io.torchstore.cli.client.Output;
import io.torchstore.client.PutOptions;
import io.torchstore.protocol.Limits;
import io.torchstore.protocol.Sizes;
import java.io.IOException;
import java.nio.charset.CharacterCodingException;
import java.nio.file.Files;
import java.nio.file.LinkOption;
import java.nio.file.Path;
import java.util.LinkedHashMap;
import java.util.List;
import java.util.Map;
import tools.jackson.core.JacksonException;
import tools.jackson.databind.JsonNode;
import tools.jackson.databind.json.JsonMapper;
import tools.jackson.databind.node.ObjectNode;

/**
 * What a model has besides tensors. It travels in the version's metadata, so that it is committed
 * with them and no reader sees an extra entry. If it is too large for that, the metadata has what
 * fits and the version's attachment has all.
 *
 * <pre>
 * {"safetensors": {"format": "pt"}, "files": {"config.json": "TEXT"}}
 * </pre>
 */
final class Extras {
  private static final String HEADER = "safetensors";
  private static final String FILES = "files";

  /** No other name is taken from a version, whose writer must not choose what an export writes. */
  private static final List<String> FILE_NAMES =
      List.of("config.json", "generation_config.json", Folder.ADAPTER_CONFIG);

  /** The headers' {@code __metadata__}. */
  final Map<String, String> header = new LinkedHashMap<>();

  /** Their texts by their names. */
  final Map<String, String> files = new LinkedHashMap<>();

  /** Why each of the others was not kept, by its name. */
  final Map<String, String> leftOut = new LinkedHashMap<>();

  private Extras() {}

  static Extras of(Checkpoint checkpoint) throws IOException {
    var extras = new Extras();
    if (checkpoint.folder.isPresent()) {
      for (String name : FILE_NAMES) {
        Path file = checkpoint.folder.get().resolve(name);
        if (Files.exists(file, LinkOption.NOFOLLOW_LINKS)) {
          extras.addFile(name, file);
        }
      }
    }
    extras.header.putAll(checkpoint.metadata());
    return extras.within(Limits.ATTACHMENT_BYTES);
  }

  private void addFile(String name, Path file) throws IOException {
    if (!Files.isRegularFile(file)) {
      leftOut.put(name, "it is no file, or a link to none");
      return;
    }
    if (Files.size(file) > Limits.ATTACHMENT_BYTES) {
      leftOut.put(name, tooLarge(Limits.ATTACHMENT_BYTES));
      return;
    }
    try {
      // transformers cannot read a byte order mark.
      String text = Files.readString(file).replaceFirst("^\uFEFF", "");
      if (Json.PYTHONS.readTree(text).isObject()) {
        files.put(name, text);
      } else {
        leftOut.put(name, "it is no JSON object");
      }
    } catch (CharacterCodingException malformed) {
      leftOut.put(name, "it is not UTF-8");
    } catch (JacksonException malformed) {
      leftOut.put(name, "it is not JSON: " + malformed.getOriginalMessage());
    }
  }

  private static String tooLarge(int mostBytes) {
    return "it does not fit the %s kept beside a version's tensors"
        .formatted(Sizes.format(mostBytes));
  }

  /** What fits JSON of that size, and the most useful first. */
  private Extras within(int mostBytes) {
    var fitting = new Extras();
    fitting.leftOut.putAll(leftOut);
    int room = mostBytes - "{'safetensors':{},'files':{}}".length();
    for (boolean isFile : List.of(true, false)) {
      for (var each : (isFile ? files : header).entrySet()) {
        int bytes = JsonMapper.shared().writeValueAsBytes(each).length;
        if (bytes <= room) {
          room -= bytes;
          (isFile ? fitting.files : fitting.header).put(each.getKey(), each.getValue());
        } else {
          fitting.leftOut.put(
              (isFile ? "" : Header.METADATA + ".") + each.getKey(), tooLarge(mostBytes));
        }
      }
    }
    return fitting;
  }

  PutOptions addedTo(PutOptions options) {
    String all = toJson();
    String metadata = within(Limits.METADATA_BYTES).toJson();
    return options.withMetadataJson(metadata).withAttachment(all.equals(metadata) ? "" : all);
  }

  String toJson() {
    ObjectNode root = JsonMapper.shared().createObjectNode();
    header.forEach((name, text) -> root.withObjectProperty(HEADER).put(name, text));
    files.forEach((name, text) -> root.withObjectProperty(FILES).put(name, text));
    return root.toString();
  }

  /** From any version's metadata and attachment, which may hold none of this. */
  static Extras parse(String metadata, String attachment) {
    var extras = new Extras();
    // transformers asks for it.
    extras.header.put("format", "pt");
    for (JsonNode root : List.of(treeOf("metadata", metadata), treeOf("attachment", attachment))) {
      root.path(HEADER)
          .forEachEntry((name, value) ->
              extras.header.put(name, value.isString() ? value.asString() : value.toString()));
      for (String name : FILE_NAMES) {
        root.path(FILES)
            .path(name)
            .stringValueOpt()
            .ifPresent(text -> extras.files.put(name, text));
      }
    }
    return extras;
  }

  /** Python writes longer numbers and deeper nests than Jackson reads. */
  private static JsonNode treeOf(String what, String json) {
    try {
      return Json.PYTHONS.readTree(json);
    } catch (JacksonException unreadable) {
      Output.say("left out the version's %s: %s".formatted(what, unreadable.getOriginalMessage()));
      return JsonMapper.shared().missingNode();
    }
  }
}
