package io.torchstore.cli.files;

import static io.torchstore.cli.client.Failure.badInput;

import io.torchstore.cli.client.ClientCommand;
import io.torchstore.cli.client.Output;
import io.torchstore.cli.client.Progress;
import io.torchstore.cli.options.Values;
import io.torchstore.client.ChunkHandler;
import io.torchstore.client.Description;
import io.torchstore.client.GetOptions;
import io.torchstore.client.TorchStore;
import io.torchstore.client.Version;
import io.torchstore.protocol.Sizes;
import java.io.IOException;
import java.io.UncheckedIOException;
import java.nio.file.Path;
import java.util.ArrayList;
import java.util.List;
import java.util.Objects;
import org.jspecify.annotations.Nullable;
import picocli.CommandLine.Command;
import picocli.CommandLine.Option;
import picocli.CommandLine.Parameters;

/** {@code torchstore export}. */
@Command(
    name = "export",
    description = {
      "Writes one version of a key as safetensors.",
      "Each tensor is written whole, however it was sharded. Python objects are left out."
    })
public final class Export extends ClientCommand {
  private static final long DEFAULT_SHARD_BYTES = 5_000_000_000L;

  record Exported(
      String key,
      long version,
      int tensors,
      long sizeBytes,
      List<String> files,
      List<String> leftOut) {}

  @Parameters(index = "0", paramLabel = "KEY", description = "The key to get.")
  private String key = "";

  @Parameters(
      index = "1",
      paramLabel = "PATH",
      description = "A file if it ends in .safetensors, and otherwise a Hugging Face folder.")
  private Path path = Path.of("");

  @Option(names = "--version", paramLabel = "N", description = "Default: the newest.")
  private @Nullable Long version;

  @Option(
      names = "--max-shard-size",
      paramLabel = "SIZE",
      converter = Values.Size.class,
      description = "Of the tensors in each file of a folder. Default: 5GB.")
  private @Nullable Long shardBytes;

  @Option(names = "--force", description = "Replaces the weights and configuration that are there.")
  private boolean force;

  private final List<FileTensor> tensors = new ArrayList<>();
  private final List<String> objects = new ArrayList<>();

  @Override
  protected void run() throws IOException {
    if (path.toString().isEmpty()) {
      throw badInput("PATH is empty");
    }
    if (shardBytes != null && (shardBytes == 0 || Destination.isFile(path))) {
      throw badInput("--max-shard-size must be above zero, and PATH a folder");
    }
    GetOptions newest = GetOptions.DEFAULT.withTimeout(options.transferTimeout());
    GetOptions how = version == null ? newest : newest.withVersion(version);
    try (var destination = new Destination(path, force)) {
      Version read;
      try (var progress = new Progress("export", 0)) {
        try (TorchStore store = options.connect()) {
          read = store.getStreamed(key, held -> begin(held, destination, progress), how);
        }
        destination.finish();
      }
      report(read.number(), destination.files.stream().map(Path::toString).toList());
    }
  }

  private ChunkHandler begin(Description held, Destination destination, Progress progress) {
    for (Description.Entry entry : held.entries()) {
      if (entry.dtype().isPresent()) {
        tensors.add(Shards.tensor(held.isStateDict() ? entry.name() : key, entry));
      } else {
        objects.add(entry.name());
      }
    }
    if (tensors.isEmpty()) {
      throw badInput("\"%s\" holds no tensor, and safetensors can hold nothing else", key);
    }
    try {
      long mostBytes = Objects.requireNonNullElse(shardBytes, DEFAULT_SHARD_BYTES);
      destination.begin(
          tensors, mostBytes, Extras.parse(held.version().metadataJson(), held.attachment()));
    } catch (IOException failure) {
      throw new UncheckedIOException(failure);
    }
    progress.expect(sizeBytes());
    return (name, offsetBytes, chunk) -> {
      destination.write(held.isStateDict() ? name : key, offsetBytes, chunk);
      progress.advance(chunk.byteSize());
    };
  }

  private long sizeBytes() {
    return tensors.stream().mapToLong(FileTensor::sizeBytes).sum();
  }

  private void report(long number, List<String> files) {
    if (!objects.isEmpty()) {
      Output.say("left out Python objects, which safetensors cannot hold: " + Output.some(objects));
    }
    print(
        new Exported(key, number, tensors.size(), sizeBytes(), files, objects),
        Output.escaped(
            "Exported %,d tensors (%s) of version %d of \"%s\" to %s."
                .formatted(tensors.size(), Sizes.format(sizeBytes()), number, key, path)));
  }
}
