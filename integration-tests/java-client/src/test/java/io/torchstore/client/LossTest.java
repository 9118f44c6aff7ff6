package io.torchstore.client;

import static io.torchstore.client.DType.UINT8;
import static io.torchstore.client.Tensors.assertSame;
import static org.assertj.core.api.Assertions.assertThat;

import java.nio.file.Files;
import java.nio.file.Path;
import java.time.Duration;
import java.util.ArrayList;
import java.util.List;
import java.util.logging.Logger;
import org.junit.jupiter.api.AutoClose;
import org.junit.jupiter.api.Tag;
import org.junit.jupiter.api.Test;
import org.junit.jupiter.api.io.TempDir;

/** A crash that takes a key's newest version. */
@Tag("slow")
class LossTest {
  private static final String TOKEN = "sesame";
  private static final int LOST_BYTES = 1 << 20;

  @AutoClose private final Tensors tensors = new Tensors(false);
  @TempDir private Path folder;

  private Server serve() {
    return new Server(
        "serve",
        TOKEN,
        List.of("--port=0", "--memory=16Mi", "--data-dir=" + folder.resolve("data")));
  }

  private static TorchStore connect(Server server) {
    return server.client().token(TOKEN).storeName("torchstore").connect();
  }

  @Test
  void readersGetTheNewestThatSurvivedAndHearOfTheLossOnce() throws Exception {
    Tensor survivor = tensors.random(UINT8, 100);
    try (Server server = serve();
        TorchStore store = connect(server)) {
      PutOptions durable = PutOptions.DEFAULT.withDurable(true);
      assertThat(store.put("k", survivor, durable)).isEqualTo(1);
      assertThat(store.put("k", tensors.zeros(UINT8, LOST_BYTES), durable)).isEqualTo(2);
    }
    try (var newest =
        Files.find(
            folder,
            9,
            (path, file) -> path.toString().endsWith(".piece") && file.size() > LOST_BYTES)) {
      Files.delete(newest.findAny().orElseThrow());
    }

    String loss = "Version 2 of \"k\" is lost, and version 1 is the newest that survived.";
    var warnings = new ArrayList<String>();
    Logger log = Logger.getLogger("io.torchstore.client");
    log.setFilter(record -> !warnings.add(record.getMessage()));
    try (Server server = serve();
        TorchStore reader = connect(server);
        TorchStore waiter = connect(server)) {
      assertSame(reader.get("k", tensors.arena, GetOptions.DEFAULT.withVersion(1)), survivor);
      assertThat(warnings).isEmpty();
      assertSame(reader.get("k", tensors.arena), survivor);
      assertSame(reader.get("k", tensors.arena), survivor);
      assertThat(warnings).containsExactly(loss);
      assertThat(waiter.waitFor("k", 0, Duration.ofMinutes(1)).number()).isEqualTo(1);
      assertThat(warnings).containsExactly(loss, loss);
    } finally {
      log.setFilter(null);
    }
  }
}
