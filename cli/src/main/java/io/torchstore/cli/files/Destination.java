package io.torchstore.cli.files;

import static io.torchstore.cli.client.Failure.badInput;
import static java.nio.charset.StandardCharsets.UTF_8;
import static java.nio.file.LinkOption.NOFOLLOW_LINKS;
import static java.util.Objects.requireNonNull;

import java.io.Closeable;
import java.io.IOException;
import java.lang.foreign.MemorySegment;
import java.nio.ByteBuffer;
import java.nio.file.Files;
import java.nio.file.Path;
import java.util.ArrayList;
import java.util.Arrays;
import java.util.HashMap;
import java.util.LinkedHashMap;
import java.util.List;
import java.util.Map;
import java.util.regex.Pattern;

/** The file or folder that an export writes. What is there stays as it is until all is written. */
final class Destination implements Closeable {
  /** transformers lays an adapter over a folder's model, and DCP reads every rank's files. */
  private static final Pattern LOADED_TOO =
      Pattern.compile(Pattern.quote(Folder.ADAPTER_CONFIG) + "|" + Folder.OF_A_RANK);

  private record Place(Drafts.Draft file, long position) {}

  private final Path path;
  private final boolean force;
  private Pattern replaced = Shards.NAMES;
  private final Drafts drafts = new Drafts();
  private final Map<String, Place> places = new HashMap<>();
  private final Map<Drafts.Draft, byte[]> headers = new LinkedHashMap<>();

  /** In the order in which they get their names: last the one by which a loader finds the rest. */
  final List<Path> files = new ArrayList<>();

  Destination(Path path, boolean force) {
    this.path = path;
    this.force = force;
    Path nearest = isFile(path) ? path.resolveSibling("") : path;
    while (!Files.exists(nearest, NOFOLLOW_LINKS)) {
      nearest = nearest.resolveSibling("");
    }
    if (!Files.isDirectory(nearest)) {
      throw badInput(
          "%s is not a folder. To export one file, give a path that ends in .safetensors.",
          nearest);
    }
  }

  static boolean isFile(Path path) {
    return path.toString().endsWith(".safetensors");
  }

  /** Any of them that stayed could shadow the new ones, or be mixed with them. */
  private List<Path> oldWeights() throws IOException {
    if (isFile(path) || !Files.isDirectory(path)) {
      return Files.exists(path, NOFOLLOW_LINKS) ? List.of(path) : List.of();
    }
    return Folder.at(path).matching(replaced).stream().map(path::resolve).toList();
  }

  /** Those are not the export's to replace. */
  private void checkNoOtherWeights() throws IOException {
    if (Files.isDirectory(path)) {
      List<String> others = Folder.at(path).matching(LOADED_TOO);
      if (!others.isEmpty()) {
        throw badInput(
            "%s would be loaded with the exported weights, and change them. Choose another folder.",
            path.resolve(others.getFirst()));
      }
    }
  }

  private void checkMayReplace(List<Path> existing) {
    for (Path each : existing) {
      if (Files.isDirectory(each, NOFOLLOW_LINKS)) {
        throw badInput("%s is a folder, where the export needs a file", each);
      }
      if (!force) {
        throw badInput("%s exists. Choose another path, or replace it with --force.", each);
      }
    }
  }

  /** Makes the drafts. {@code mostBytes} is for each shard of a folder. */
  void begin(List<FileTensor> tensors, long mostBytes, Extras extras) throws IOException {
    boolean isAdapter = extras.files.containsKey(Folder.ADAPTER_CONFIG);
    if (isAdapter) {
      replaced = Pattern.compile(Pattern.quote(Folder.ADAPTER));
    } else {
      checkNoOtherWeights();
    }
    checkMayReplace(oldWeights());
    if (isFile(path)) {
      addWeights(path, Shards.packed(tensors, extras.header));
      return;
    }
    for (var extra : extras.files.entrySet()) {
      addText(path.resolve(extra.getKey()), extra.getValue());
    }
    Map<String, Header> shards =
        isAdapter
            ? Map.of(Folder.ADAPTER, Shards.packed(tensors, extras.header))
            : Shards.of(tensors, mostBytes, extras.header);
    for (var shard : shards.entrySet()) {
      addWeights(path.resolve(shard.getKey()), shard.getValue());
    }
    if (shards.size() > 1) {
      addText(path.resolve(Index.NAME), Index.text(shards));
    }
  }

  private void addText(Path file, String text) throws IOException {
    byte[] bytes = text.getBytes(UTF_8);
    if (Files.exists(file, NOFOLLOW_LINKS) && !holds(file, bytes)) {
      checkMayReplace(List.of(file));
    }
    add(file).write(ByteBuffer.wrap(bytes), 0);
  }

  private static boolean holds(Path file, byte[] bytes) throws IOException {
    return Files.isRegularFile(file)
        && Files.size(file) == bytes.length
        && Arrays.equals(Files.readAllBytes(file), bytes);
  }

  private void addWeights(Path file, Header header) throws IOException {
    byte[] bytes = header.toBytes();
    Drafts.Draft draft = add(file);
    headers.put(draft, bytes);
    for (FileTensor each : header.tensors()) {
      places.put(each.name(), new Place(draft, bytes.length + each.begin()));
    }
  }

  private Drafts.Draft add(Path file) throws IOException {
    files.add(file);
    return drafts.add(file);
  }

  void write(String name, long offsetBytes, MemorySegment chunk) throws IOException {
    Place place = requireNonNull(places.get(name));
    place.file.write(chunk.asByteBuffer(), place.position + offsetBytes);
  }

  /** Headers come last, so that no draft opens before it is whole. */
  void finish() throws IOException {
    for (var header : headers.entrySet()) {
      header.getKey().write(ByteBuffer.wrap(header.getValue()), 0);
    }
    drafts.sync();
    var stale = new ArrayList<>(oldWeights());
    // Another export may have finished meanwhile.
    checkMayReplace(stale);
    stale.removeAll(files);
    // The old index must not be seen with some new shards.
    drafts.commit(headers.size() > 1 ? List.of(path.resolve(Index.NAME)) : List.of(), stale);
  }

  @Override
  public void close() throws IOException {
    drafts.close();
  }
}
