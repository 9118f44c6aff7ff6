package io.torchstore.cli.files;

import static io.torchstore.cli.client.Failure.badInput;

import java.io.IOException;
import java.io.InputStream;
import java.nio.file.Files;
import java.nio.file.Path;
import java.util.LinkedHashMap;
import java.util.Map;
import java.util.TreeMap;
import tools.jackson.core.JacksonException;
import tools.jackson.databind.JsonNode;
import tools.jackson.databind.json.JsonMapper;
import tools.jackson.databind.node.ObjectNode;

/** The file of a Hugging Face folder that says which shard has each tensor. */
final class Index {
  static final String NAME = "model.safetensors.index.json";

  /** What a folder has instead, if one file holds all. */
  static final String ONLY_SHARD = "model.safetensors";

  private Index() {}

  /** The shard of each tensor. */
  static Map<String, Path> read(Path index) throws IOException {
    JsonNode weightMap;
    try (InputStream json = Files.newInputStream(index)) {
      weightMap = Json.STRICT.readTree(json).path("weight_map");
    } catch (JacksonException malformed) {
      throw badInput("%s is not valid JSON: %s", index, malformed.getOriginalMessage());
    }
    if (!weightMap.isObject() || !weightMap.valueStream().allMatch(JsonNode::isString)) {
      throw badInput("%s has no \"weight_map\" from tensors' names to files' names", index);
    }
    var shards = new LinkedHashMap<String, Path>();
    weightMap.forEachEntry((name, file) -> shards.put(name, beside(index, file.asString())));
    return shards;
  }

  /** Only the name is judged: the hub's cache links each shard to a blob outside the folder. */
  private static Path beside(Path index, String name) {
    if (name.isEmpty() || name.contains("\0")) {
      throw badInput("%s names \"%s\", which is no file's name", index, name);
    }
    Path relative = Path.of(name).normalize();
    if (relative.isAbsolute() || relative.startsWith("..")) {
      throw badInput("%s names \"%s\", which is outside its folder", index, name);
    }
    return index.resolveSibling(relative);
  }

  /** Takes each shard's header by its file's name. */
  static String text(Map<String, Header> shards) {
    var files = new TreeMap<String, String>();
    long totalBytes = 0;
    for (var shard : shards.entrySet()) {
      for (FileTensor each : shard.getValue().tensors()) {
        files.put(each.name(), shard.getKey());
        totalBytes += each.sizeBytes();
      }
    }
    ObjectNode root = JsonMapper.shared().createObjectNode();
    root.putObject("metadata").put("total_size", totalBytes);
    files.forEach(root.putObject("weight_map")::put);
    return root.toPrettyString() + "\n";
  }
}
