package io.torchstore.cli.files;

import static io.torchstore.cli.client.Failure.badInput;

import io.torchstore.client.DType;
import io.torchstore.client.Description;
import java.util.ArrayList;
import java.util.Comparator;
import java.util.LinkedHashMap;
import java.util.List;
import java.util.Map;
import java.util.regex.Pattern;

/** Lays a version's tensors out in files. */
final class Shards {
  /** The files of any model's weights, as transformers names them. */
  static final Pattern NAMES =
      Pattern.compile("model(-\\d+-of-\\d+)?\\.safetensors|" + Pattern.quote(Index.NAME));

  private Shards() {}

  /** Refuses an entry that a safetensors file cannot hold. */
  static FileTensor tensor(String name, Description.Entry entry) {
    DType dtype = entry.dtype().orElseThrow();
    FileType type =
        FileType.of(dtype)
            .filter(each -> each != FileType.F4 || !entry.shape().isEmpty())
            .orElseThrow(() ->
                badInput(
                    "entry \"%s\" is %s %s, which safetensors cannot hold. Get it in Python instead.",
                    name, dtype, entry.shape()));
    if (name.equals(Header.METADATA)) {
      throw badInput("safetensors keeps the name \"%s\" for itself. Rename that entry.", name);
    }
    return new FileTensor(name, type, entry.shape(), 0);
  }

  /** Each file's header by its name. A tensor is never split, so a larger one has its own file. */
  static Map<String, Header> of(
      List<FileTensor> tensors, long mostBytes, Map<String, String> metadata) {
    var groups = new ArrayList<List<FileTensor>>();
    long room = 0;
    for (FileTensor each : tensors) {
      if (groups.isEmpty() || each.sizeBytes() > room) {
        groups.add(new ArrayList<>());
        room = mostBytes;
      }
      groups.getLast().add(each);
      room -= each.sizeBytes();
    }
    var shards = new LinkedHashMap<String, Header>();
    for (List<FileTensor> group : groups) {
      String name = "model-%05d-of-%05d.safetensors".formatted(shards.size() + 1, groups.size());
      shards.put(groups.size() == 1 ? Index.ONLY_SHARD : name, packed(group, metadata));
    }
    return shards;
  }

  /** The widest elements come first, so that each tensor is aligned with no gap. */
  static Header packed(List<FileTensor> tensors, Map<String, String> metadata) {
    var placed = new ArrayList<FileTensor>();
    tensors.stream()
        .sorted(Comparator.comparingInt(each -> -each.type().dtype.sizeBytes()))
        .forEachOrdered(each -> placed.add(each.at(placed.isEmpty() ? 0 : placed.getLast().end())));
    return new Header(placed, metadata);
  }
}
