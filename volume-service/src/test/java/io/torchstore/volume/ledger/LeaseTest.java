package io.torchstore.volume.ledger;

import static io.torchstore.volume.arena.Arenas.HOST;
import static io.torchstore.volume.ledger.SmallVolume.CAPACITY;
import static io.torchstore.volume.ledger.SmallVolume.PAGE;
import static io.torchstore.volume.ledger.SmallVolume.assertRefused;
import static io.torchstore.volume.ledger.SmallVolume.remote;
import static org.assertj.core.api.Assertions.assertThat;

import io.torchstore.protocol.StoreException;
import io.torchstore.wire.ErrorCode;
import java.time.Duration;
import java.util.List;
import org.junit.jupiter.api.Test;

class LeaseTest {
  private static final LeaseId READ = remote("reader", 1);
  private static final LeaseId WRITE = remote("writer", 100);

  private final SmallVolume volume = new SmallVolume();
  private final Ledger ledger = volume.ledger;

  @Test
  void sealedPieceStaysUntilTheControllerOrdersItFreed() {
    volume.store(1, 10);
    ledger.lease(READ, List.of(1L), false);
    ledger.release(READ);
    assertThat(volume.usedBytes()).isEqualTo(PAGE);

    volume.orderFreed(1);

    assertThat(volume.usedBytes()).isZero();
    assertRefused(ErrorCode.VERSION_EVICTED, () -> ledger.lease(READ, List.of(1L), false));
  }

  @Test
  void condemnedPieceKeepsItsPagesUntilItsLastReaderLetsGo() {
    LeaseId joiner = remote("joiner", 1);
    volume.store(1, CAPACITY);
    ledger.lease(READ, List.of(1L), false);
    volume.orderFreed(1);
    ledger.lease(joiner, List.of(1L), false);

    ledger.release(READ);
    assertThat(ledger.reserve(WRITE, 2, 1, HOST, Duration.ZERO)).isEmpty();

    ledger.release(joiner);
    assertThat(ledger.reserve(WRITE, 2, CAPACITY, HOST, Duration.ZERO)).isPresent();
  }

  @Test
  void writerKeepsTheReservationOfADroppedVersionAndCannotSealIt() {
    volume.reserve(WRITE, 1, PAGE);

    volume.orderFreed(1);
    assertThat(volume.usedBytes()).isEqualTo(PAGE);

    assertThat(ledger.seal(WRITE, 1)).isFalse();
    assertThat(volume.usedBytes()).isZero();
  }

  @Test
  void releasedReservationIsFreedAndCannotBeSealed() {
    volume.reserve(WRITE, 1, PAGE);

    ledger.release(WRITE);

    assertThat(volume.usedBytes()).isZero();
    assertThat(ledger.seal(WRITE, 1)).isFalse();
  }

  @Test
  void leaseHoldsNothingIfOnePieceIsUnsealed() {
    volume.store(1, PAGE);
    volume.reserve(WRITE, 2, PAGE);

    assertRefused(ErrorCode.VERSION_EVICTED, () -> ledger.lease(READ, List.of(1L, 2L), false));

    volume.orderFreed(1);
    assertThat(volume.usedBytes()).isEqualTo(PAGE);
    assertThat(ledger.pieceIds()).isEmpty();
  }

  @Test
  void sealedPieceCannotBeWrittenByItsWriterOrAReader() {
    volume.reserve(WRITE, 1, PAGE);
    ledger.seal(WRITE, 1);
    ledger.lease(READ, List.of(1L), false);

    assertRefused(ErrorCode.PUT_ABORTED, () -> ledger.copying(WRITE, 1, true, Piece::id));
    assertRefused(ErrorCode.PUT_ABORTED, () -> ledger.copying(READ, 1, true, Piece::id));
    assertRefused(ErrorCode.PUT_ABORTED, () -> volume.reserve(WRITE, 1, PAGE));
  }

  @Test
  void leaseReachesOnlyItsOwnPieces() {
    volume.store(1, PAGE);
    volume.store(2, PAGE);
    ledger.lease(READ, List.of(1L), false);

    assertRefused(ErrorCode.VERSION_EVICTED, () -> ledger.copying(READ, 2, false, Piece::id));
  }

  @Test
  void copyUnderWayOutlastsItsLease() {
    volume.store(1, PAGE);
    ledger.lease(READ, List.of(1L), false);

    long usedDuringCopy =
        ledger.copying(
            READ,
            1,
            false,
            _ -> {
              volume.orderFreed(1);
              ledger.release(READ);
              return volume.usedBytes();
            });

    assertThat(usedDuringCopy).isEqualTo(PAGE);
    assertThat(volume.usedBytes()).isZero();
  }

  @Test
  void repeatedReserveAndSealApplyOnce() {
    Piece piece = volume.reserve(WRITE, 1, CAPACITY);

    assertThat(volume.reserve(WRITE, 1, CAPACITY)).isSameAs(piece);
    assertThat(ledger.seal(WRITE, 1)).isTrue();
    assertThat(ledger.seal(WRITE, 1)).isTrue();
    volume.orderFreed(1);
    volume.orderFreed(1);
    assertThat(volume.usedBytes()).isZero();
  }

  @Test
  void repeatedLeaseNeedsOneRelease() {
    volume.store(1, PAGE);
    ledger.lease(READ, List.of(1L), true);
    volume.orderFreed(1);
    ledger.lease(READ, List.of(1L), true);
    assertThat(volume.usedBytes()).isEqualTo(PAGE);

    ledger.release(READ);

    assertThat(volume.usedBytes()).isZero();
  }

  @Test
  void repeatedReleaseDoesNotEndAnotherReadersHold() {
    volume.store(1, PAGE);
    ledger.lease(READ, List.of(1L), false);
    ledger.lease(remote("other", READ.number()), List.of(1L), false);
    volume.orderFreed(1);

    ledger.release(READ);
    ledger.release(READ);

    assertThat(volume.usedBytes()).isEqualTo(PAGE);
  }

  @Test
  void fullVolumeIsWorthWaitingForOnlyIfCopiesUnderWayHoldEnough() {
    volume.store(1, PAGE);
    volume.store(2, 3 * PAGE);
    ledger.lease(READ, List.of(1L), false);
    ledger.lease(remote("viewer", 1), List.of(2L), true);
    ledger.obey(List.of(1L, 2L), 2);

    assertThat(ledger.full("v", HOST, PAGE).patience()).isEqualTo(StoreException.UNTIL_DEADLINE);
    StoreException refusal = ledger.full("v", HOST, 2 * PAGE);
    assertThat(refusal.patience()).isEqualTo(StoreException.BRIEFLY);
    assertThat(refusal)
        .hasMessageContainingAll(
            "needs 8.0 KiB", "0 B free of 16.0 KiB", "12.0 KiB in views", "4.0 KiB in copies");
  }

  @Test
  void reservationOfAnImpossibleSizeOrPlaceIsRefused() {
    assertRefused(ErrorCode.INVALID_INPUT, () -> volume.reserve(WRITE, 1, -1));
    assertRefused(
        ErrorCode.INVALID_INPUT, () -> ledger.reserve(WRITE, 1, 1, "no-such-gpu", Duration.ZERO));
  }
}
