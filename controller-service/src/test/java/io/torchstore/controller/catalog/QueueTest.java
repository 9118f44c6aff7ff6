package io.torchstore.controller.catalog;

import static io.torchstore.controller.catalog.Store.assertRefused;
import static io.torchstore.controller.catalog.Store.keyNamed;
import static io.torchstore.wire.UpdateTakeRequest.Action.ACKNOWLEDGE;
import static io.torchstore.wire.UpdateTakeRequest.Action.RELEASE;
import static io.torchstore.wire.UpdateTakeRequest.Action.RENEW;
import static org.assertj.core.api.Assertions.assertThat;

import io.torchstore.wire.ErrorCode;
import java.util.ArrayList;
import java.util.List;
import java.util.Map;
import java.util.Random;
import org.junit.jupiter.api.Test;
import org.junit.jupiter.params.ParameterizedTest;
import org.junit.jupiter.params.provider.ValueSource;

class QueueTest {
  private final Store store = new Store(64);
  private final Client client = new Client(store);

  @Test
  void repeatedTakesAndAcknowledgementsApplyOnce() {
    client.enqueue("q", 3, 9);
    assertThat(client.take("a", "q", 2)).containsExactly("1:0", "1:1");
    assertThat(client.take("a", "q", 2)).containsExactly("1:0", "1:1");
    client.update("a", ACKNOWLEDGE);
    client.update("a", ACKNOWLEDGE);
    assertThat(client.take("a", "q", 2)).as("a late copy of the take").isEmpty();
    client.update("b", RELEASE);
    assertThat(client.take("b", "q", 2)).as("a take that its release overtook").isEmpty();
    assertThat(client.take("c", "q", 2)).containsExactly("1:2");
    assertThat(store.freed).isEmpty();
    client.update("c", ACKNOWLEDGE);
    assertThat(store.freed).containsExactly(1L);
  }

  @Test
  void leaseLapsesUnlessItIsRenewedOrTheStoreHadNoLeader() {
    client.enqueue("q", 1, 9);
    client.take("a", "q", 1);
    store.pass(29_000);
    client.update("a", RENEW);
    store.nowMillis += 600_000;
    store.start(2, 1, Records.FORMAT);
    store.pass(29_999);
    assertThat(client.take("b", "q", 1)).isEmpty();
    assertThat(store.catalog.nextDeadlineMillis()).isEqualTo(store.nowMillis + 1);
    store.pass(1);
    assertRefused(ErrorCode.VERSION_EVICTED, () -> client.update("a", ACKNOWLEDGE));
    assertThat(client.take("c", "q", 1)).containsExactly("1:0");
  }

  @Test
  void emptyQueueTakesAnyBatchAndNoPutEvictsOne() {
    assertThat(client.enqueue("q", 5, 2)).isTrue();
    assertThat(client.enqueue("q", 1, 2)).isFalse();
    assertRefused(ErrorCode.STORE_FULL, () -> store.lone(64).put(), "wait to be taken");
  }

  @Test
  void earlierFormatHasNoQueues() {
    var old = new Store(64, 1, 2);
    assertRefused(ErrorCode.INVALID_INPUT, () -> new Client(old).enqueue("q", 1, 9), "upgraded");
  }

  @ParameterizedTest(name = "seed {0}")
  @ValueSource(longs = {1, 2, 3})
  void everyItemIsAcknowledgedOnceWhateverItsTakersDo(long seed) {
    var random = new Random(seed);
    var takers = List.of(new Client(store), new Client(store));
    var open = new ArrayList<Map.Entry<String, List<String>>>();
    var acknowledged = new ArrayList<String>();
    int put = 0;
    for (int round = 0; round < 5000; round++) {
      int count = random.nextInt(1, 9);
      switch (random.nextInt(12)) {
        case 0, 1, 2 -> put += client.enqueue("q", count, 40) ? count : 0;
        case 3, 4, 5, 6 ->
            open.add(Map.entry("t" + round, takers.get(count % 2).take("t" + round, "q", count)));
        case 7 -> takers.get(count % 2).die();
        case 8 -> store.pass(count * 2000L);
        default -> {
          if (!open.isEmpty()) {
            var take = open.remove(Math.max(0, open.size() - random.nextInt(1, 4)));
            var end = new Command.UpdateTake(take.getKey(), count == 1 ? RELEASE : ACKNOWLEDGE);
            if (store.apply(end) instanceof Outcome.Done && count > 1) {
              acknowledged.addAll(take.getValue());
            }
          }
        }
      }
      QueueStats stats = store.catalog.queue(keyNamed("q"));
      assertThat(stats.ready() + stats.taken())
          .isEqualTo(put - acknowledged.size())
          .isBetween(0L, 40L);
      assertThat(round % 100 > 0 || store.survivesASnapshot()).isTrue();
    }
    store.pass(30_000);
    acknowledged.addAll(client.take("last", "q", 40));
    client.update("last", ACKNOWLEDGE);
    assertThat(acknowledged).hasSize(put).hasSizeGreaterThan(1000).doesNotHaveDuplicates();
    assertThat(store.freePages()).isEqualTo(64);
  }
}
