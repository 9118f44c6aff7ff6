package io.torchstore.cli.files;

import static io.torchstore.cli.client.Failure.badInput;

import io.torchstore.cli.client.Output;
import java.io.IOException;
import java.nio.file.Files;
import java.nio.file.Path;
import java.util.List;
import java.util.TreeSet;
import java.util.regex.Matcher;
import java.util.regex.Pattern;
import java.util.stream.Stream;

/** Tells by their names which of a folder's files make up a model. */
record Folder(Path path, List<String> names) {
  /** PEFT reads only this name, and no index. */
  static final String ADAPTER = "adapter_model.safetensors";

  static final String ADAPTER_CONFIG = "adapter_config.json";

  /** What one rank of PyTorch's distributed checkpoint writes. Ranks count from 1. */
  static final Pattern OF_A_RANK =
      Pattern.compile("shard-(\\d{1,9})-model-\\d+-of-(\\d+)\\.safetensors");

  private static final Pattern ONE_OF_SEVERAL =
      Pattern.compile(".*-\\d+-of-(?!0*1\\.)\\d+\\.safetensors|" + OF_A_RANK);

  static Folder at(Path path) throws IOException {
    try (Stream<Path> listed = Files.list(path)) {
      return new Folder(
          path, listed.map(each -> String.valueOf(each.getFileName())).sorted().toList());
    }
  }

  /** Refuses a file that its name shows to be a part of a model. */
  static Path whole(Path file) {
    if (ONE_OF_SEVERAL.matcher(String.valueOf(file.getFileName())).matches()) {
      throw badInput("%s is only one shard of a model. Give the folder with all of them.", file);
    }
    return file;
  }

  List<String> matching(Pattern pattern) {
    return names.stream().filter(pattern.asMatchPredicate()).toList();
  }

  /** An index, or files of tensors. */
  List<Path> weights() {
    List<String> found =
        Stream.of(Index.ONLY_SHARD, Index.NAME, ADAPTER).filter(names::contains).toList();
    if (found.size() > 1) {
      throw badInput(
          "%s has both %s and %s. Give the path of the one to import.",
          path, found.get(0), found.get(1));
    }
    return (found.isEmpty() ? ofEveryRank() : found).stream().map(path::resolve).toList();
  }

  private List<String> ofEveryRank() {
    List<String> files = matching(OF_A_RANK);
    if (files.isEmpty()) {
      throw badInput("%s has neither %s nor %s.%s", path, Index.ONLY_SHARD, Index.NAME, advice());
    }
    var ranks = new TreeSet<Integer>();
    var counts = new TreeSet<String>();
    for (Matcher name : files.stream().map(OF_A_RANK::matcher).filter(Matcher::matches).toList()) {
      ranks.add(Integer.valueOf(name.group(1)));
      counts.add(name.group(2));
    }
    if (counts.size() > 1) {
      throw badInput(
          "%s mixes two saves: some shards end in of-%s, and some in of-%s",
          path, counts.first(), counts.last());
    }
    for (int rank = 1; rank <= Math.max(2, ranks.last()); rank++) {
      if (!ranks.contains(rank)) {
        throw badInput(
            "%s has no shard-%05d-*. Gather every rank's files there. A job of one rank must save"
                + " without save_distributed.",
            path, rank);
      }
    }
    return files;
  }

  private String advice() {
    List<String> indexes = matching(Pattern.compile(".*\\.safetensors\\.index\\..*json"));
    List<String> shards = matching(ONE_OF_SEVERAL);
    List<String> others =
        indexes.isEmpty() ? matching(Pattern.compile(".*\\.safetensors")) : indexes;
    List<String> pickles = matching(Pattern.compile("pytorch_model.*\\.bin|.*\\.pth?"));
    if (indexes.isEmpty() && !shards.isEmpty()) {
      return " The index of %s is missing.".formatted(shards.getFirst());
    }
    if (others.size() == 1) {
      return " If %s is a whole model, give its path.".formatted(others.getFirst());
    }
    if (!others.isEmpty()) {
      return " It has %s, and no way to tell whether they are parts of one model."
          .formatted(Output.some(others));
    }
    if (!pickles.isEmpty()) {
      return " It has %s, a pickle. %s".formatted(pickles.getFirst(), InputFile.PICKLE_ADVICE);
    }
    return names.contains("snapshots") ? " Give one of the folders in its snapshots." : "";
  }
}
