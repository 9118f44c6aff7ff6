package io.torchstore.cli.files;

import static io.torchstore.cli.client.Failure.badInput;
import static java.nio.ByteOrder.LITTLE_ENDIAN;

import io.torchstore.protocol.Limits;
import java.nio.ByteBuffer;
import java.util.ArrayList;
import java.util.Collections;
import java.util.Comparator;
import java.util.HashMap;
import java.util.LinkedHashMap;
import java.util.List;
import java.util.Map;
import tools.jackson.core.JacksonException;
import tools.jackson.databind.JsonNode;
import tools.jackson.databind.json.JsonMapper;
import tools.jackson.databind.node.ObjectNode;

/**
 * The start of a safetensors file.
 *
 * <pre>
 * | N, a little-endian uint64 | N bytes of JSON | the tensors' bytes, with no gap |
 * {"NAME": {"dtype": "F32", "shape": [2, 3], "data_offsets": [0, 24]}, "__metadata__": {"a": "b"}}
 * </pre>
 *
 * @param tensors in the order of their bytes
 */
record Header(List<FileTensor> tensors, Map<String, String> metadata) {
  static final String METADATA = "__metadata__";

  /**
   * In the metadata, PyTorch's distributed checkpoint says where each tensor lies in its whole:
   * {@code {"NAME": {"saved_offsets": [3, 0]}}}.
   */
  static final String SHARDING = "DCP_SHARDING_INFO";

  /** The safetensors library's limit. */
  static final int MOST_BYTES = 100_000_000;

  /** Reads the JSON, and checks that it accounts for exactly the bytes that follow it. */
  static Header parse(byte[] json, long dataBytes) {
    JsonNode root;
    try {
      root = Json.STRICT.readTree(json);
    } catch (JacksonException malformed) {
      throw badInput("its header is not valid JSON: %s", malformed.getOriginalMessage());
    }
    if (!root.isObject()) {
      throw badInput("its header is not a JSON object");
    }
    var tensors = new ArrayList<FileTensor>();
    root.forEachEntry((name, fields) -> {
      if (!name.equals(METADATA)) {
        tensors.add(tensor(name, fields));
      }
    });
    tensors.sort(Comparator.comparingLong(FileTensor::begin).thenComparingLong(FileTensor::end));
    checkCover(tensors, dataBytes);
    return new Header(List.copyOf(tensors), metadata(root.path(METADATA)));
  }

  private static FileTensor tensor(String name, JsonNode fields) {
    if (!fields.path("dtype").isString()) {
      throw badInput("tensor \"%s\" has no dtype", name);
    }
    String dtype = fields.path("dtype").asString();
    FileType type =
        FileType.named(dtype)
            .orElseThrow(
                () -> badInput("tensor \"%s\" has the dtype %s, which PyTorch lacks", name, dtype));
    List<Long> shape = counts(name, fields, "shape");
    List<Long> offsets = counts(name, fields, "data_offsets");
    if (offsets.size() != 2 || offsets.getFirst() > offsets.getLast()) {
      throw badInput("the data_offsets of tensor \"%s\" are not a start and an end", name);
    }
    if (type == FileType.F4) {
      if (shape.isEmpty() || shape.getLast() % 2 != 0) {
        throw badInput(
            "tensor \"%s\" is F4 %s, and PyTorch holds only pairs of those", name, shape);
      }
      shape.add(shape.removeLast() / 2);
    }
    var tensor = new FileTensor(name, type, List.copyOf(shape), offsets.getFirst());
    long givenBytes = offsets.getLast() - offsets.getFirst();
    try {
      if (tensor.sizeBytes() != givenBytes) {
        throw badInput(
            "tensor \"%s\" is %s %s, which takes %d bytes, and its data_offsets give it %d",
            name, type, fields.path("shape"), tensor.sizeBytes(), givenBytes);
      }
    } catch (ArithmeticException overflow) {
      throw badInput("the size of tensor \"%s\", %s, overflows", name, fields.path("shape"));
    }
    return tensor;
  }

  private static List<Long> counts(String name, JsonNode fields, String field) {
    JsonNode list = fields.path(field);
    if (!list.isArray() || !list.valueStream().allMatch(Header::isCount)) {
      throw badInput(
          "\"%s\" of tensor \"%s\" is not a list of whole numbers from 0 to 2^63 - 1", field, name);
    }
    return new ArrayList<>(list.valueStream().map(JsonNode::longValue).toList());
  }

  private static boolean isCount(JsonNode number) {
    return number.isIntegralNumber() && number.canConvertToLong() && number.longValue() >= 0;
  }

  private static void checkCover(List<FileTensor> tensors, long dataBytes) {
    long covered = 0;
    String last = "";
    for (FileTensor each : tensors) {
      if (each.begin() < covered) {
        throw badInput("tensors \"%s\" and \"%s\" overlap", last, each.name());
      }
      if (each.begin() > covered) {
        throw badInput(
            "there is a gap of %d bytes before tensor \"%s\"", each.begin() - covered, each.name());
      }
      covered = each.end();
      last = each.name();
    }
    if (covered > dataBytes) {
      throw badInput(
          "it is truncated: its header lists %d bytes of tensors, and %d follow",
          covered, dataBytes);
    }
    if (covered < dataBytes) {
      throw badInput("its last %d bytes belong to no tensor", dataBytes - covered);
    }
  }

  private static Map<String, String> metadata(JsonNode given) {
    boolean isAbsent = given.isMissingNode() || given.isNull();
    if (!isAbsent && !(given.isObject() && given.valueStream().allMatch(JsonNode::isString))) {
      throw badInput("its %s is not a map of strings", METADATA);
    }
    var metadata = new LinkedHashMap<String, String>();
    given.forEachEntry((name, value) -> metadata.put(name, value.asString()));
    return metadata;
  }

  /** Where each tensor starts in the model's tensor of its name. */
  Map<String, List<Long>> offsets() {
    JsonNode sharding;
    try {
      sharding = Json.STRICT.readTree(metadata.getOrDefault(SHARDING, "{}"));
    } catch (JacksonException malformed) {
      throw badInput("its %s is not valid JSON: %s", SHARDING, malformed.getOriginalMessage());
    }
    var offsets = new HashMap<String, List<Long>>();
    for (FileTensor each : tensors) {
      List<Long> start =
          sharding.has(each.name())
              ? counts(each.name(), sharding.path(each.name()), "saved_offsets")
              : Collections.nCopies(each.shape().size(), 0L);
      if (start.size() != each.shape().size()
          || start.stream().anyMatch(offset -> offset > Limits.PIECE_BYTES)) {
        throw badInput("the saved_offsets of tensor \"%s\" do not fit its shape", each.name());
      }
      offsets.put(each.name(), start);
    }
    return offsets;
  }

  /** With its length, and padded with spaces so that the tensors are aligned. */
  byte[] toBytes() {
    ObjectNode root = JsonMapper.shared().createObjectNode();
    metadata.forEach(root.putObject(METADATA)::put);
    for (FileTensor each : tensors) {
      var shape = new ArrayList<>(each.shape());
      if (each.type() == FileType.F4) {
        shape.add(shape.removeLast() * 2);
      }
      ObjectNode fields = root.putObject(each.name()).put("dtype", each.type().name());
      shape.forEach(fields.putArray("shape")::add);
      fields.putArray("data_offsets").add(each.begin()).add(each.end());
    }
    byte[] json = JsonMapper.shared().writeValueAsBytes(root);
    int length = Math.ceilDiv(json.length, Long.BYTES) * Long.BYTES;
    if (length > MOST_BYTES) {
      throw badInput(
          "%d tensors need a header above safetensors' limit of 100 MB. Export to a folder, with a"
              + " lower --max-shard-size.",
          tensors.size());
    }
    ByteBuffer bytes = ByteBuffer.allocate(Long.BYTES + length).order(LITTLE_ENDIAN);
    bytes.putLong(length).put(json);
    while (bytes.hasRemaining()) {
      bytes.put((byte) ' ');
    }
    return bytes.array();
  }
}
