package io.torchstore.volume.ledger;

import static io.torchstore.volume.arena.Arenas.HOST;
import static io.torchstore.volume.ledger.SmallVolume.PAGE;
import static io.torchstore.volume.ledger.SmallVolume.remote;
import static org.assertj.core.api.Assertions.assertThat;

import org.junit.jupiter.api.Test;

class SpareTest {
  private final SmallVolume volume = new SmallVolume();
  private final LeaseId lease = remote("writer", 2);

  private Piece spareOfTwoPages() {
    volume.reserve(remote("writer", 1), 1, PAGE);
    return volume.ledger.reserveSpare(lease, 2 * PAGE, HOST).orElseThrow();
  }

  @Test
  void sparePagesBecomeThePiecesAndOutliveTheLease() {
    Piece spare = spareOfTwoPages();
    assertThat(volume.ledger.reserveSpare(lease, 2 * PAGE, HOST)).contains(spare);

    assertThat(volume.reserve(lease, 7, 2 * PAGE).extents()).isEqualTo(spare.extents());
    assertThat(volume.ledger.seal(lease, 7)).isTrue();
    assertThat(volume.usedBytes()).isEqualTo(3 * PAGE);
    volume.ledger.condemn(7);
    assertThat(volume.usedBytes()).isEqualTo(PAGE);
  }

  @Test
  void sparePagesThatNoPieceTakesGoWithTheLease() {
    spareOfTwoPages();
    volume.ledger.release(lease);
    assertThat(volume.usedBytes()).isEqualTo(PAGE);
  }

  @Test
  void noPagesAreSpareThatThePoolWouldHaveToAddOrFree() {
    assertThat(volume.ledger.reserveSpare(lease, PAGE, HOST)).isEmpty();
    volume.reserve(remote("writer", 1), 1, 3 * PAGE);
    assertThat(volume.ledger.reserveSpare(lease, 2 * PAGE, HOST)).isEmpty();
  }
}
