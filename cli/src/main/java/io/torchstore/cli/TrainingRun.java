package io.torchstore.cli;

import com.google.common.io.MoreFiles;
import com.google.common.io.RecursiveDeleteOption;
import io.torchstore.cli.client.ClientCommand;
import io.torchstore.cli.client.Exit;
import io.torchstore.cli.client.Failure;
import io.torchstore.client.DType;
import io.torchstore.client.PutOptions;
import io.torchstore.client.Tensor;
import io.torchstore.client.TorchStore;
import java.io.IOException;
import java.lang.foreign.Arena;
import java.nio.file.Files;
import java.nio.file.Path;
import java.util.ArrayList;
import java.util.List;
import java.util.Map;
import picocli.CommandLine.Command;

/**
 * The AOT cache's training run: runs each client command against a new store, while the JVM records
 * the classes that they use. One that is missing here starts slowly.
 */
@Command(name = "training-run", hidden = true)
final class TrainingRun extends ClientCommand {
  @Override
  protected void run() throws IOException {
    Main.execute("--help");
    try (TorchStore store = options.connect();
        var arena = Arena.ofConfined()) {
      Tensor weight = Tensor.allocate(arena, DType.FLOAT32, 2048, 1024);
      store.putStateDict("model", Map.of("a", weight, "b", weight.narrow(0, 0, 1)));
    }
    Path folder = Files.createTempDirectory("torchstore-");
    Files.writeString(folder.resolve("config.json"), "{}");
    for (String format : List.of("--json=false", "--json")) {
      play("bench", format, "--size=1Mi", "--rounds=1");
      play("doctor", format);
      try (TorchStore store = options.connect();
          var arena = Arena.ofConfined()) {
        var metadata = PutOptions.DEFAULT.withMetadataJson("{\"loss\": 0.5}");
        store.put("k", Tensor.allocate(arena, DType.BOOL, 1), metadata);
      }
      List.of("info", "pin", "unpin").forEach(command -> play(command, format, "k"));
      List.of("status", "ls").forEach(command -> play(command, format));
      play("drain", format, "--cancel", "0");
      play("rm", format, "k");
      play("export", format, "model", folder.toString(), "--max-shard-size=1Mi", "--force");
      play("import", format, folder.toString(), "model");
    }
    MoreFiles.deleteRecursively(folder, RecursiveDeleteOption.ALLOW_INSECURE);
  }

  private void play(String... command) {
    var arguments = new ArrayList<>(List.of(command));
    arguments.add("--address=" + options.address());
    if (Main.execute(arguments.toArray(String[]::new)) != 0) {
      throw new Failure(Exit.OTHER, "%s failed".formatted(arguments));
    }
  }
}
