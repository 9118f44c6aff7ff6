package io.torchstore.volume.ledger;

import static io.torchstore.volume.ledger.SmallVolume.assertRefused;
import static org.assertj.core.api.Assertions.assertThat;

import io.torchstore.wire.ErrorCode;
import java.io.IOException;
import java.util.List;
import org.junit.jupiter.api.Test;

class FileReadsTest extends DiskFixture {
  private List<Piece> leaseAnywhere(LeaseId lease, boolean openEnded, Long... ids) {
    return patiently(() -> disk.leaseAnywhere(lease, List.of(ids), openEnded));
  }

  private static List<Long> onDisk(List<Piece> pieces) {
    return pieces.stream().filter(Piece::staysOnDisk).map(Piece::id).toList();
  }

  @Test
  void onlyWhatMemoryHasNoRoomForIsReadFromItsFile() {
    List.of(1L, 2L, 3L).forEach(id -> putDurably(id, 3));
    LeaseId lease = newLease();

    List<Piece> pieces = leaseAnywhere(lease, false, 1L, 2L, 3L);

    pieces.forEach(this::assertHasItsBytes);
    assertThat(onDisk(pieces)).containsExactly(1L, 2L);
    assertThat(onDisk(leaseAnywhere(newLease(), false, 1L))).as("3 is held").containsExactly(1L);
    ledger.release(lease);
    assertThat(onDisk(leaseAnywhere(newLease(), false, 2L))).isEmpty();
  }

  @Test
  void longReadLeavesMemoryToWritersAndOutlastsItsVersion() {
    putDurably(1, 3);
    putDurably(2, 3);
    List<Piece> pieces = leaseAnywhere(newLease(), true, 1L, 2L);

    ledger.obey(List.of(1L, 2L), 2);
    putDurably(3, 4);

    pieces.forEach(this::assertHasItsBytes);
    assertThat(lost).isEmpty();
  }

  @Test
  void damagedFileIsRefusedBeforeAnyByteIsServed() throws IOException {
    putDurably(1, 3);
    putDurably(2, 3);
    flipABit(1);

    assertRefused(ErrorCode.VERSION_EVICTED, () -> leaseAnywhere(newLease(), false, 1L, 2L));

    assertThat(ledger.pieceIds()).containsExactly(2L);
  }

  @Test
  void fileThatIsDamagedUnderItsReaderServesNoWrongByte() throws IOException {
    putDurably(1, 3);
    putDurably(2, 3);
    Piece piece = leaseAnywhere(newLease(), false, 1L, 2L).getFirst();

    flipABit(1);

    assertRefused(ErrorCode.VERSION_EVICTED, () -> assertHasItsBytes(piece));
    assertThat(ledger.pieceIds()).containsExactly(2L);
  }
}
