package io.torchstore.controller.watch;

import static org.assertj.core.api.Assertions.assertThat;

import io.torchstore.controller.catalog.KeyName;
import io.torchstore.controller.catalog.Move;
import io.torchstore.controller.catalog.Version;
import io.torchstore.controller.copies.CopyDirectory;
import java.util.ArrayList;
import java.util.List;
import java.util.OptionalLong;
import java.util.concurrent.CompletableFuture;
import java.util.function.LongConsumer;
import org.junit.jupiter.api.Test;

class WatchersTest {
  private static final KeyName KEY = new KeyName("default", "policy");

  private final CopyDirectory copies = new CopyDirectory();
  private final Watchers watchers = new Watchers(copies, _ -> {});
  private final List<Long> told = new ArrayList<>();

  private void publish(KeyName key, long number) {
    watchers.published(
        new Version(key, number, OptionalLong.empty(), "", "", Long.MAX_VALUE, List.of(), false));
  }

  @Test
  void readerIsToldOnceOfTheFirstVersionOfItsKeyAboveItsOwn() {
    watchers.awaitVersion(KEY, 5, version -> told.add(version.number()));

    publish(KEY, 5);
    publish(new KeyName("default", "other"), 6);
    publish(KEY, 7);
    publish(KEY, 8);

    assertThat(told).containsExactly(7L);
  }

  @Test
  void readerThatWithdrewIsNotTold() {
    watchers.awaitVersion(KEY, 0, version -> told.add(version.number())).run();

    publish(KEY, 1);

    assertThat(told).isEmpty();
  }

  private record Freeing(LongConsumer tell) implements Watchers.Follower {
    @Override
    public void free(long order, long piece) {
      tell.accept(piece);
    }

    @Override
    public void adopt(Move move) {
      throw new AssertionError("nothing drains here");
    }
  }

  @Test
  void volumeThatReconnectedGetsItsOrdersAfterItsOldStreamEnds() {
    Watchers.Follower old = new Freeing(_ -> told.add(-1L));
    watchers.follow("v0", old);
    watchers.follow("v0", new Freeing(told::add));
    assertThat(watchers.unfollow("v0", old)).isFalse();

    watchers.ordered("v0", 1, 10);
    watchers.ordered("v1", 1, 11);

    assertThat(told).containsExactly(10L);
  }

  @Test
  void volumeIsToldOnceToFreeItsCopyOfAPieceThatHasGone() {
    watchers.follow("v0", new Freeing(told::add));
    copies.add(10, "v0", false);
    copies.add(11, "v1", true);

    List.of(10L, 10L, 11L).forEach(watchers::freed);

    assertThat(told).containsExactly(10L);
    assertThat(copies.someComplete(11)).isEmpty();
  }

  @Test
  void patientPutIsWokenOnlyByAWayMadeAfterItAsked() {
    CompletableFuture<Boolean> before = watchers.nextWayMade();

    watchers.madeWay();

    assertThat(before).isCompleted();
    assertThat(watchers.nextWayMade()).isNotDone();
  }
}
