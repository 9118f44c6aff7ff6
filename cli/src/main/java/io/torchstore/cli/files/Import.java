package io.torchstore.cli.files;

import io.torchstore.cli.client.ClientCommand;
import io.torchstore.cli.client.Failure;
import io.torchstore.cli.client.Output;
import io.torchstore.cli.client.Progress;
import io.torchstore.client.ChunkHandler;
import io.torchstore.client.Description;
import io.torchstore.client.PutOptions;
import io.torchstore.client.TorchStore;
import io.torchstore.protocol.Sizes;
import java.io.IOException;
import java.nio.file.Path;
import java.util.List;
import java.util.concurrent.atomic.AtomicLong;
import org.jspecify.annotations.Nullable;
import picocli.CommandLine.Command;
import picocli.CommandLine.Option;
import picocli.CommandLine.Parameters;

/** {@code torchstore import}. */
@Command(
    name = "import",
    description = {
      "Stores safetensors weights as a key's newest version.",
      "It stores all of them or nothing. A folder's configuration is kept with them."
    })
public final class Import extends ClientCommand {
  record Imported(String key, long version, int tensors, long sizeBytes, List<String> leftOut) {}

  @Parameters(
      index = "0",
      paramLabel = "PATH",
      description = "A safetensors file or index, or a folder from transformers, PEFT or DCP.")
  private Path path = Path.of("");

  @Parameters(index = "1", paramLabel = "KEY", description = "The key to put.")
  private String key = "";

  @Option(names = "--durable", description = "Returns only once the weights are on disk.")
  private boolean durable;

  @Option(
      names = "--step",
      paramLabel = "N",
      description = "Labels the version, as a new run that replaces the key's trainer.")
  private @Nullable Long step;

  @Override
  protected void run() throws IOException {
    if (path.toString().isEmpty()) {
      throw Failure.badInput("PATH is empty");
    }
    try (var checkpoint = new Checkpoint(path);
        TorchStore store = options.connect()) {
      Extras extras = Extras.of(checkpoint);
      List<Description.Entry> entries = checkpoint.entries();
      long sizeBytes = checkpoint.sizeBytes();
      var how =
          extras
              .addedTo(PutOptions.DEFAULT)
              .withDurable(durable)
              .withTimeout(options.transferTimeout());
      if (step != null) {
        how = how.withStep(step);
      }
      long version;
      try (var progress = new Progress("import", sizeBytes)) {
        version = store.putStreamed(key, entries, source(checkpoint, progress), how);
      }
      List<String> leftOut = List.copyOf(extras.leftOut.keySet());
      if (!leftOut.isEmpty()) {
        String first = leftOut.getFirst();
        Output.say(
            "left out %s (%s: %s)"
                .formatted(Output.some(leftOut), first, extras.leftOut.get(first)));
      }
      print(
          new Imported(key, version, entries.size(), sizeBytes, leftOut),
          "Imported %,d tensors (%s) as version %d of \"%s\"."
              .formatted(entries.size(), Sizes.format(sizeBytes), version, Output.escaped(key)));
    }
  }

  private static ChunkHandler source(Checkpoint checkpoint, Progress progress) {
    var unread = new AtomicLong(checkpoint.sizeBytes());
    return (name, offsetBytes, chunk) -> {
      checkpoint.read(name, offsetBytes, chunk);
      progress.advance(chunk.byteSize());
      if (unread.addAndGet(-chunk.byteSize()) == 0) {
        checkpoint.checkUnchanged();
      }
    };
  }
}
