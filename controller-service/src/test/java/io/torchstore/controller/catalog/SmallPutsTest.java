package io.torchstore.controller.catalog;

import static org.assertj.core.api.Assertions.assertThat;

import io.torchstore.wire.log.LogRecord;
import java.util.List;
import org.junit.jupiter.api.Test;

class SmallPutsTest {
  private final Store store = new Store(1);
  private final Client client = new Client(store);

  @Test
  void valuesShareAPageAndThoseThatDoNotFitAreLeftToTheirWriter() {
    assertThat(client.stored(client.putOf(1000, "a", "b", "c", "d", "e"))).isEqualTo(4);
    assertThat(store.catalog.freeBytes(Store.POOL)).isZero();
    assertThat(store.survivesASnapshot()).isTrue();
  }

  @Test
  void repeatedPutGetsItsAnswerAndAnEarlierOrSettledOneStoresNothing() {
    LogRecord.Builder first = client.putOf(64, "a");
    assertThat(client.apply(first)).isEqualTo(client.apply(first));
    LogRecord.Builder second = client.putOf(64, "a");
    LogRecord.Builder settle = second.clone();
    settle.getStoreBuilder().clearValues();
    assertThat(List.of(settle, second, first).stream().map(client::stored)).containsOnly(0);
    assertThat(store.published).hasSize(1);
  }

  @Test
  void nothingIsStoredOnAnotherIncarnationOrWithoutItsReplicaOrOfAWrongSize() {
    LogRecord.Builder wrong = client.putOf(64, "a");
    wrong.getStoreBuilder().getValuesBuilder(0).setSizeBytes(32);
    assertThat(client.stored(wrong)).isZero();
    store.start(2, 2, Records.FORMAT);
    assertThat(client.stored(client.putOf(64, "a"))).isZero();
    store.start(2, 1, Records.FORMAT);
    store.away("v0", 1);
    store.register("v0", 2, 1);
    assertThat(client.stored(client.putOf(64, "a"))).isZero();
    assertThat(store.published).isEmpty();
  }
}
