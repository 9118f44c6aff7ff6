package io.torchstore.controller.catalog;

import static io.torchstore.controller.catalog.Store.assertRefused;
import static io.torchstore.wire.ErrorCode.PUT_ABORTED;
import static io.torchstore.wire.ErrorCode.UNAVAILABLE;
import static org.assertj.core.api.Assertions.assertThat;

import io.torchstore.controller.placement.Pool;
import java.util.List;
import java.util.Map;
import java.util.TreeMap;
import org.junit.jupiter.api.Test;

class ReplicationTest {
  private final Store store = new Store(4, 2);

  private void join(String volume, String node) {
    store.register(volume, 1, 4, node, 0, List.of());
  }

  private void finishMove() {
    Move move = store.moves.getLast();
    store.apply(new Command.Adopted(move.id(), move.piece().id(), "")).orThrow();
  }

  private Piece put(Attempt attempt) {
    attempt.open().seal();
    finishMove();
    return attempt.piece();
  }

  private List<String> holders(Piece piece) {
    return store.catalog.homesOf(piece).stream().map(Pool::volume).toList();
  }

  @Test
  void putEndsOnlyWhenAVolumeOfAnotherNodeHoldsItToo() {
    join("beside", "");
    join("far", "other");
    Attempt put = store.lone(1).near("v0").open();

    assertThat(put.trySeal(true)).isInstanceOf(Outcome.Replicating.class);
    assertThat(store.published).isEmpty();
    finishMove();

    assertThat(put.trySeal(true)).isEqualTo(new Outcome.Done());
    assertThat(store.published).hasSize(1);
    assertThat(holders(put.piece())).containsExactly("v0", "far");
  }

  @Test
  void putSaysThatTooFewVolumesAreUp() {
    assertRefused(UNAVAILABLE, () -> store.lone(1).put(), "replication");
  }

  @Test
  void putIsRefusedIfNoOtherVolumeHasHostMemoryForItsReplica() {
    var memory = new TreeMap<>(Map.of("gpu", Store.PAGE));
    var spec = new VolumeSpec("v1", 1, "", "", "", false, memory, 0);
    store.apply(new Command.Register(spec, List.of(), List.of())).orThrow();

    assertRefused(UNAVAILABLE, () -> store.lone(1).put(), "host memory for a replica");
  }

  @Test
  void putFailsIfTheOnlyVolumeForItsReplicaGoes() {
    join("v1", "other");
    Attempt put = store.lone(1).near("v0").open().seal();
    store.away("v1", 1);

    assertRefused(PUT_ABORTED, put::seal, "lacks a replica");
    assertThat(store.freePages()).isEqualTo(4);
  }

  @Test
  void replicaIsRebuiltOnlyOnceItsVolumeHasStayedAway() {
    join("v1", "a");
    Piece piece = put(store.lone(1).near("v0"));
    join("v2", "b");
    store.away("v1", 1);

    store.pass(Store.REPAIR_MILLIS - 1);
    assertThat(store.moves).hasSize(1);
    assertThat(store.catalog.stats().piecesShort()).isEqualTo(1);
    store.pass(1);
    store.pass(store.catalog.nextDeadlineMillis() - store.nowMillis);
    finishMove();

    assertThat(holders(piece)).containsExactly("v0", "v2");
    assertThat(store.catalog.stats().piecesShort()).isZero();
  }

  @Test
  void lostVersionStaysTheNewestAndReturnsWithAVolumeThatHasIt() {
    join("v1", "a");
    put(store.lone(1));
    Piece piece = put(store.lone(1));
    long newest = store.newest().number();
    store.away("v0", 1);
    store.away("v1", 1);
    store.pass(Store.LOST_MILLIS);

    assertThat(store.catalog.isLost(piece)).isTrue();
    assertThat(store.newest().number()).isEqualTo(newest);

    store.register("v1", 1, 4, "a", 0, List.of(piece.id()));
    assertThat(holders(piece)).containsExactly("v1");
  }

  @Test
  void durablePieceGoesToDisksAndADamagedCopyIsReplaced() {
    store.register("d0", 1, 4, "a", 8, List.of());
    store.register("d1", 1, 4, "b", 8, List.of());
    Piece piece = put(store.lone(1).near("v0").durable());
    assertThat(holders(piece)).containsExactlyInAnyOrder("d0", "d1");

    store.apply(new Command.Lose("d0", 1, List.of(piece.id()))).orThrow();
    assertThat(holders(piece)).containsExactly("d1");
    finishMove();

    assertThat(holders(piece)).containsExactly("d1", "d0");
  }
}
