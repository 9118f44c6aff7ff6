package io.torchstore.controller.catalog;

import static io.torchstore.controller.catalog.Store.KEY;
import static io.torchstore.controller.catalog.Store.assertRefused;
import static io.torchstore.wire.ErrorCode.STORE_FULL;
import static org.assertj.core.api.Assertions.assertThat;

import io.torchstore.controller.placement.Pool;
import java.util.List;
import java.util.Optional;
import org.junit.jupiter.api.AfterEach;
import org.junit.jupiter.api.Test;
import org.junit.jupiter.params.ParameterizedTest;
import org.junit.jupiter.params.provider.ValueSource;

class DurabilityTest {
  private static final String DISK = "v0";

  private Store store = withDisk(Records.FORMAT, 16);

  private static Store withDisk(int format, long pages) {
    var made = new Store(1, 1, format);
    made.away(DISK, 1);
    made.register(DISK, 2, pages, "", pages, List.of());
    return made;
  }

  @AfterEach
  void allOfItIsSaved() {
    assertThat(store.survivesASnapshot()).isTrue();
  }

  private Attempt plain() {
    return store.lone(1).open().seal();
  }

  private Attempt durable() {
    return store.lone(1).durable().open().seal();
  }

  private void crash(Attempt... onDisk) {
    long incarnation = store.catalog.volume(DISK).incarnation();
    store.away(DISK, incarnation);
    List<Long> pieces = List.of(onDisk).stream().map(put -> put.piece().id()).toList();
    store.register(DISK, incarnation + 1, 16, "", 16, pieces);
  }

  private long survivor() {
    return store.catalog.survivor(KEY).orElseThrow().number();
  }

  @Test
  void durableVersionOutlastsAnyNumberOfPlainPutsAndACrash() {
    Attempt durable = durable();
    for (int i = 0; i < 6; i++) {
      plain();
    }
    assertThat(store.numbers()).containsExactly(1L, 2L, 6L, 7L);

    crash(durable);

    assertThat(survivor()).isEqualTo(durable.version());
  }

  @Test
  void format1KeepsOnlyTheNewest() {
    store = withDisk(1, 16);
    durable();
    plain();
    plain();

    assertThat(store.numbers()).containsExactly(2L, 3L);
  }

  @Test
  void laterVersionOnDiskRelievesItAndIsKeptInItsPlace() {
    durable();
    Attempt heir = plain();
    plain();
    plain();

    store.written(DISK, heir);
    assertThat(store.numbers()).containsExactly(2L, 3L, 4L);

    assertRefused(STORE_FULL, () -> store.lone(15).key(Store.keyNamed("other")).put(), "on disk");
    store.lone(14).key(Store.keyNamed("other")).put();
    assertThat(store.numbers()).containsExactly(2L, 4L);
  }

  @Test
  void halfOfAVersionOnDiskRelievesNothing() {
    durable();
    Attempt first = store.rank(0).step(1).open().seal();
    store.rank(1).step(1).put();
    plain();
    plain();

    store.written(DISK, first);

    assertThat(store.numbers()).containsExactly(1L, 2L, 3L, 4L);
  }

  @Test
  void itIsTheNewestAgainWhenAnOfferOrAPutWithATtlHasGone() {
    long durable = durable().version();

    store.lone(1).offeredBy("writer").open();
    store.retract(KEY, "writer");
    assertThat(store.newest().number()).isEqualTo(durable);

    store.written(DISK, store.lone(1).ttlMillis(1000).open().seal());
    store.lone(1).durable().ttlMillis(1000).put();
    store.pass(1000);
    assertThat(store.numbers()).containsExactly(durable);
    assertThat(store.catalog.keys("default", Optional.empty(), Optional.empty(), 9))
        .containsExactly(KEY.name());
  }

  @Test
  void itsOwnTtlAndADeleteEndIt() {
    store.lone(1).durable().ttlMillis(1000).put();
    plain();
    store.pass(1000);
    assertThat(store.numbers()).containsExactly(2L);

    durable();
    store.delete(KEY);
    assertThat(store.freePages()).isEqualTo(16);
  }

  @Test
  void oneThatWasOvertakenIsKeptToo() {
    Attempt slow = store.lone(1).durable().open();
    store.lone(1).ttlMillis(1).put();
    store.pass(1);

    slow.seal();

    assertThat(store.newest().number()).isEqualTo(slow.version());
  }

  @Test
  void putThatItBlocksWaitsForTheDiskAndThenFits() {
    store = withDisk(Records.FORMAT, 2);
    durable();
    Attempt heir = plain();
    Attempt blocked = store.lone(1);
    assertThat(assertRefused(STORE_FULL, blocked::open).patience().toSeconds()).isEqualTo(30);
    int waysMade = store.waysMade;

    store.written(DISK, heir);

    assertThat(store.waysMade).isGreaterThan(waysMade);
    blocked.put();
    assertThat(store.numbers()).containsExactly(2L, 3L);
  }

  @Test
  void keyThatIsPutFasterThanItIsWrittenKeepsOneVersionOnDiskAndOneOnItsWay() {
    Attempt first = plain();
    plain();
    plain();
    Attempt fourth = plain();
    plain();
    assertThat(store.numbers()).containsExactly(1L, 4L, 5L);

    store.written(DISK, first);
    plain();
    plain();
    assertThat(store.numbers()).containsExactly(1L, 4L, 6L, 7L);

    store.written(DISK, fourth);
    assertThat(store.numbers()).containsExactly(4L, 6L, 7L);
  }

  @Test
  void thosePlainOnesYieldToAPutLastAndNotWhileTheNewestIsLost() {
    Attempt first = plain();
    store.written(DISK, first);
    for (int i = 0; i < 3; i++) {
      plain();
    }

    KeyName other = Store.keyNamed("other");
    store.lone(13).key(other).put();
    assertThat(store.numbers()).containsExactly(1L, 2L, 4L);
    store.apply(new Command.MakeRoom(Store.POOL, 16 * Store.PAGE));
    assertThat(store.numbers()).containsExactly(1L, 4L);

    crash(first);
    assertRefused(STORE_FULL, () -> store.lone(16).key(other).put(), "version 1 of");
    assertThat(survivor()).isEqualTo(1);
  }

  @Test
  void reportThatCameBeforeTheSealCountsAndOneOfAnEarlierIncarnationDoesNot() {
    durable();
    Attempt early = store.lone(1).open();
    store.written(DISK, early);
    early.seal();
    Attempt next = plain();

    store.apply(new Command.Written(DISK, 1, List.of(next.piece().id())));

    assertThat(store.catalog.versions(KEY)).map(Version::isDurable).containsExactly(true, false);
  }

  @Test
  void reportThatCameBeforeTheEndOfAMoveCounts() {
    durable();
    Attempt heir = plain();
    store.register("v1", 1, 16, "", 16, List.of());
    store.apply(new Command.Drain("drain", DISK, true));

    store.written("v1", heir);
    List.copyOf(store.moves).forEach(this::finish);

    assertThat(store.newest().isDurable()).isTrue();
  }

  private void finish(Move move) {
    store.apply(new Command.Adopted(move.id(), move.piece().id(), ""));
  }

  @Test
  void newestThatSurvivedMayBeInTheMemoryOfAnotherVolume() {
    Attempt durable = durable();
    store.register("v1", 1, 16, "", 16, List.of());
    long inMemory = store.lone(1).near("v1").put();
    store.lone(1).near(DISK).put();

    crash(durable);

    assertThat(survivor()).isEqualTo(inMemory);
  }

  @ParameterizedTest
  @ValueSource(booleans = {false, true})
  void whatIsLeftOfALostVersionMakesWayForTheNextStep(boolean durable) {
    store = withDisk(Records.FORMAT, 2);
    store.register("v1", 1, 2, "", 2, List.of());
    Attempt kept = putOnBoth(1, true);
    putOnBoth(2, durable);
    store.away(DISK, 2);
    store.register(DISK, 3, 2, "", 2, List.of(kept.piece().id()));

    store.rank(1).step(3).near("v1").open();
    assertThat(store.numbers()).containsExactly(1L, 2L);
    assertThat(survivor()).isEqualTo(1);
    assertThat(store.catalog.freeBytes(new Pool("v1", ""))).isZero();
    assertThat(store.freePages()).isEqualTo(1);
  }

  /** Returns the put on the first volume. */
  private Attempt putOnBoth(long step, boolean durable) {
    List<Attempt> puts = List.of(store.rank(0).near(DISK), store.rank(1).near("v1"));
    puts.forEach(put -> (durable ? put.durable() : put).step(step).put());
    return puts.getFirst();
  }

  @Test
  void durableOneThatIsLostAndSupersededYieldsToAPut() {
    store.register("v1", 1, 1, "", 1, List.of());
    putOnBoth(1, true);
    crash();
    store.lone(1).near(DISK).put();

    assertThat(store.lone(1).near("v1").open().piece().pool().volume()).isEqualTo("v1");
  }

  @Test
  void volumeWithoutADiskDoesNotBringBackAReplicaOfOneThatHasBecomeDurable() {
    durable();
    Attempt heir = plain();
    store.written(DISK, heir);
    store.away(DISK, 2);

    store.register("memory", 1, 16, "", 0, List.of(heir.piece().id()));

    assertThat(store.catalog.pieceCount("memory")).isZero();
  }

  @Test
  void pinnedOneThatIsNeverWrittenDoesNotHoldUpTheWritingOfLaterOnes() {
    store.pin(plain().version(), true);
    for (int i = 0; i < 4; i++) {
      plain();
    }

    assertThat(store.numbers()).containsExactly(1L, 2L, 4L, 5L);
  }

  @Test
  void format1HearsNothingOfDisksAndMovesLeaveItsVersionsAlone() {
    store = withDisk(1, 16);
    plain();
    Attempt put = plain();
    store.start(1, 1, 1);
    store.register("v1", 1, 16, "", 16, List.of());

    store.apply(new Command.Drain("drain", DISK, true));
    List.copyOf(store.moves).forEach(this::finish);

    assertThat(store.numbers()).containsExactly(1L, 2L);
    assertThat(store.catalog.isUnwritten(put.piece().id(), "v1")).isFalse();
  }

  @Test
  void storeWithoutADiskKeepsNoMoreThanItIsTold() {
    store = new Store(16);
    for (int i = 0; i < 5; i++) {
      plain();
    }

    assertThat(store.numbers()).containsExactly(4L, 5L);
  }
}
