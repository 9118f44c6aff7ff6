package io.torchstore.cli.files;

import static io.torchstore.cli.client.Failure.badInput;
import static java.util.Objects.requireNonNull;

import io.torchstore.client.Description;
import io.torchstore.protocol.layout.Box;
import java.io.Closeable;
import java.io.IOException;
import java.lang.foreign.MemorySegment;
import java.nio.file.Files;
import java.nio.file.Path;
import java.util.ArrayList;
import java.util.LinkedHashMap;
import java.util.List;
import java.util.Map;
import java.util.Optional;
import java.util.TreeSet;

/** The weights at a path, checked against each other and ready to read. Owns their open files. */
final class Checkpoint implements Closeable {
  private final List<InputFile> files = new ArrayList<>();
  private final Map<String, WholeTensor> tensors = new LinkedHashMap<>();

  /** Where its configuration is, unless a lone file was named. */
  final Optional<Path> folder;

  /** Takes a safetensors file, an index, or a Hugging Face folder. */
  Checkpoint(Path path) throws IOException {
    boolean isFolder = Files.isDirectory(path);
    List<Path> weights = isFolder ? Folder.at(path).weights() : List.of(Folder.whole(path));
    Path first = weights.getFirst();
    boolean isIndex = first.toString().endsWith(".json");
    folder = isFolder || isIndex ? Optional.of(first.resolveSibling("")) : Optional.empty();
    try {
      var parts = new LinkedHashMap<String, List<Part>>();
      if (isIndex) {
        addShards(first, parts);
      } else {
        for (Path each : weights) {
          add(each, parts);
        }
      }
      parts.forEach((name, its) -> tensors.put(name, WholeTensor.of(its)));
      if (tensors.isEmpty()) {
        throw badInput("%s holds no tensor", first);
      }
    } catch (IOException | RuntimeException refusal) {
      close();
      throw refusal;
    }
  }

  private void addShards(Path index, Map<String, List<Part>> parts) throws IOException {
    Map<String, Path> shards = Index.read(index);
    for (Path shard : new TreeSet<>(shards.values())) {
      if (Files.notExists(shard)) {
        throw badInput("%s names %s, which is missing", index, shard);
      }
      add(shard, parts);
    }
    shards.forEach((name, shard) -> {
      if (parts.getOrDefault(name, List.of()).stream()
          .noneMatch(part -> part.file().path.equals(shard))) {
        throw badInput("%s says that tensor \"%s\" is in %s, which lacks it", index, name, shard);
      }
    });
  }

  private void add(Path path, Map<String, List<Part>> parts) throws IOException {
    var file = new InputFile(path);
    files.add(file);
    for (FileTensor each : file.header.tensors()) {
      var box = new Box(requireNonNull(file.offsets.get(each.name())), each.shape());
      parts.computeIfAbsent(each.name(), _ -> new ArrayList<>()).add(new Part(file, each, box));
    }
  }

  /** In the order of their bytes. */
  List<Description.Entry> entries() {
    return tensors.values().stream().map(WholeTensor::entry).toList();
  }

  long sizeBytes() {
    return tensors.values().stream().mapToLong(WholeTensor::sizeBytes).sum();
  }

  /** That of all the headers. Where they differ, the first shard's. */
  Map<String, String> metadata() {
    var merged = new LinkedHashMap<String, String>();
    files.forEach(file -> file.header.metadata().forEach(merged::putIfAbsent));
    merged.remove(Header.SHARDING);
    return merged;
  }

  void read(String name, long offsetBytes, MemorySegment chunk) throws IOException {
    requireNonNull(tensors.get(name)).read(offsetBytes, chunk);
  }

  void checkUnchanged() throws IOException {
    for (InputFile file : files) {
      file.checkUnchanged();
    }
  }

  @Override
  public void close() throws IOException {
    for (InputFile file : files) {
      file.close();
    }
  }
}
