package io.torchstore.controller.catalog;

import static org.assertj.core.api.Assertions.assertThat;

import io.torchstore.wire.log.LogRecord;
import io.torchstore.wire.log.SnapshotProto.Part;
import java.util.ArrayList;
import java.util.List;
import java.util.Random;
import java.util.stream.IntStream;
import org.junit.jupiter.api.Test;

class SnapshotWriterTest {
  private static final int KEYS = 3000;

  private final Store store = new Store(1 << 20);
  private final Client client = new Client(store);
  private final Random random = new Random(1);
  private long step;

  private void change() {
    String name = "key" + random.nextInt(KEYS);
    KeyName key = Store.keyNamed(name);
    String queue = "queue" + random.nextInt(3);
    switch (random.nextInt(10)) {
      case 0 -> store.delete(key);
      case 1 -> client.enqueue(queue, 3, 100);
      case 2 -> client.take(store.newId(), queue, 2);
      case 3 ->
          store
              .catalog
              .newest(key)
              .ifPresent(it -> store.apply(new Command.Pin(store.newId(), key, it.number(), true)));
      case 4 ->
          store
              .catalog
              .newest(key)
              .ifPresent(it ->
                  store.apply(new Command.Written("v0", 1, List.of(it.pieces().getFirst().id()))));
      case 5 -> store.pass(1000);
      default -> {
        LogRecord.Builder put = client.putOf(100, name);
        put.getStoreBuilder()
            .getSharedBuilder()
            .setTtlMillis(random.nextInt(2) * 300_000L)
            .getPutBuilder()
            .setStep(++step)
            .setInstance("start");
        assertThat(client.stored(put)).isOne();
      }
    }
  }

  @Test
  void itGivesTheCatalogAsItWasThoughCommandsComeBetweenItsSteps() {
    for (int round = 0; round < 4; round++) {
      IntStream.range(0, 2 * KEYS).forEach(_ -> change());
      var before = new ArrayList<Part>();
      SnapshotWriter.write(store.catalog, before::add);
      var saved = new ArrayList<Part>();
      int steps = 0;
      try (var writer = new SnapshotWriter(store.catalog)) {
        for (var next = writer.next(); next.isPresent(); next = writer.next(), steps++) {
          IntStream.range(0, 300).forEach(_ -> change());
          next.get().write(saved::add);
        }
      }
      assertThat(steps).isGreaterThan(15);
      assertThat(saved).hasSameSizeAs(before);
      assertThat(store.afterRestoring(saved).equals(before)).isTrue();
    }
  }
}
