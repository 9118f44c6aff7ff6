package io.torchstore.cli.files;

import static io.torchstore.cli.client.Failure.badInput;
import static java.util.Objects.requireNonNull;

import io.torchstore.client.Description;
import java.io.Closeable;
import java.io.IOException;
import java.lang.foreign.MemorySegment;
import java.nio.file.Files;
import java.nio.file.LinkOption;
import java.nio.file.Path;
import java.util.ArrayList;
import java.util.LinkedHashMap;
import java.util.List;
import java.util.Map;
import java.util.Optional;
import java.util.TreeSet;
import java.util.stream.Stream;

/** The weights at a path, checked against each other and ready to read. Owns their open files. */
final class Checkpoint implements Closeable {
  private record Place(InputFile file, FileTensor tensor) {}

  private final List<InputFile> files = new ArrayList<>();
  private final Map<String, Place> places = new LinkedHashMap<>();

  /** Where its configuration is, unless a lone file was named. */
  final Optional<Path> folder;

  /** Takes a safetensors file, an index, or a Hugging Face folder. */
  Checkpoint(Path path) throws IOException {
    boolean isFolder = Files.isDirectory(path);
    Path first = isFolder ? weightsIn(path) : path;
    boolean isIndex = first.toString().endsWith(".json");
    folder = isFolder || isIndex ? Optional.of(first.resolveSibling("")) : Optional.empty();
    try {
      if (isIndex) {
        addShards(first);
      } else {
        add(first);
      }
      if (places.isEmpty()) {
        throw badInput("%s holds no tensor", first);
      }
    } catch (IOException | RuntimeException refusal) {
      close();
      throw refusal;
    }
  }

  private static Path weightsIn(Path folder) throws IOException {
    List<Path> found =
        Stream.of(Index.ONLY_SHARD, Index.NAME)
            .map(folder::resolve)
            .filter(each -> Files.exists(each, LinkOption.NOFOLLOW_LINKS))
            .toList();
    if (found.size() > 1) {
      throw badInput(
          "%s has both %s and %s. Give the path of the one to import.",
          folder, Index.ONLY_SHARD, Index.NAME);
    }
    if (found.isEmpty()) {
      throw badInput(
          "%s has neither %s nor %s.%s", folder, Index.ONLY_SHARD, Index.NAME, advice(folder));
    }
    return found.getFirst();
  }

  private static String advice(Path folder) throws IOException {
    List<String> names;
    try (Stream<Path> listed = Files.list(folder)) {
      names = listed.map(each -> String.valueOf(each.getFileName())).sorted().toList();
    }
    Optional<String> other =
        first(names, ".*\\.safetensors\\.index\\..*json")
            .or(() -> first(names, ".*\\.safetensors"));
    return other
        .map(" To import %s alone, give its path."::formatted)
        .or(() ->
            first(names, "pytorch_model.*\\.bin|.*\\.pth?")
                .map(name -> " It has %s, a pickle. %s".formatted(name, InputFile.PICKLE_ADVICE)))
        .or(() -> first(names, "snapshots").map(_ -> " Give one of the folders in its snapshots."))
        .orElse("");
  }

  private static Optional<String> first(List<String> names, String pattern) {
    return names.stream().filter(name -> name.matches(pattern)).findFirst();
  }

  private void addShards(Path index) throws IOException {
    Map<String, Path> shards = Index.read(index);
    for (Path shard : new TreeSet<>(shards.values())) {
      if (Files.notExists(shard)) {
        throw badInput("%s names %s, which is missing", index, shard);
      }
      add(shard);
    }
    shards.forEach((name, shard) -> {
      Place place = places.get(name);
      if (place == null || !place.file.path.equals(shard)) {
        throw badInput("%s says that tensor \"%s\" is in %s, which lacks it", index, name, shard);
      }
    });
  }

  private void add(Path path) throws IOException {
    var file = new InputFile(path);
    files.add(file);
    for (FileTensor each : file.header.tensors()) {
      Place other = places.put(each.name(), new Place(file, each));
      if (other != null) {
        throw badInput("tensor \"%s\" is in both %s and %s", each.name(), other.file.path, path);
      }
    }
  }

  /** In the order of their bytes. */
  List<Description.Entry> entries() {
    return places.values().stream().map(place -> place.tensor.entry()).toList();
  }

  long sizeBytes() {
    return places.values().stream().mapToLong(place -> place.tensor.sizeBytes()).sum();
  }

  /** That of all the headers. Where they differ, the first shard's. */
  Map<String, String> metadata() {
    var merged = new LinkedHashMap<String, String>();
    files.forEach(file -> file.header.metadata().forEach(merged::putIfAbsent));
    return merged;
  }

  void read(String name, long offsetBytes, MemorySegment chunk) throws IOException {
    Place place = requireNonNull(places.get(name));
    place.file.read(chunk.asByteBuffer(), place.tensor.begin() + offsetBytes);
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
