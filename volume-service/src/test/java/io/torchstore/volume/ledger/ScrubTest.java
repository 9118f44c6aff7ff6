package io.torchstore.volume.ledger;

import static io.torchstore.volume.ledger.SmallVolume.PAGE;
import static org.assertj.core.api.Assertions.assertThat;

import java.io.IOException;
import java.nio.file.Files;
import java.nio.file.Path;
import org.junit.jupiter.api.Test;

@SuppressWarnings("SynchronizeOnNonFinalField") // Only a restart replaces the ledger.
class ScrubTest extends DiskFixture {
  private void awaitLost(long id) throws InterruptedException {
    while (lost.isEmpty()) {
      Thread.sleep(10);
    }
    assertThat(lost).containsExactly(id);
    assertThat(ledger.pieceIds()).doesNotContain(id);
  }

  @Test
  void pieceWhoseFileIsDamagedStaysInMemoryUntilItHasAGoodOne() throws IOException {
    putDurably(1, 4);
    flipABit(1);

    put(2, 4);

    assertReads(1L);
    assertThat(ledger.pieceTable.disk.damagedFiles).isEqualTo(1);
    assertThat(lost).isEmpty();
  }

  @Test
  void fileThatGoesAfterItWasVerifiedIsNotReliedOn() throws IOException {
    putDurably(1, 4);
    awaitVerified(1);
    Files.delete(fileOf(1));

    put(2, 4);

    assertReads(1L);
    assertThat(lost).isEmpty();
  }

  @Test
  void fileThatCannotBeReadIsReplacedFromMemory() throws IOException {
    putDurably(1, 4);
    Path file = fileOf(1);
    Files.delete(file);
    Files.createDirectory(file);

    put(2, 4);

    assertReads(1L);
    assertThat(ledger.pieceTable.disk.usedBytes).isEqualTo(8 * PAGE);
  }

  @Test
  void idleFileIsRepairedFromMemoryWithNoReadOrPut() throws IOException {
    putDurably(1, 2);
    awaitVerified(1);
    flipABit(1);

    await(() -> ledger.pieceTable.disk.damagedFiles == 1 && ledger.isOnDisk(1));

    restart(1000 * PAGE);
    assertReads(1L);
  }

  @Test
  void fileThatWasDamagedWhileTheVolumeWasDownIsReportedWithNoRead() throws Exception {
    putDurably(1, 2);
    putDurably(2, 2);
    stop();
    flipABit(1);

    start();

    awaitLost(1);
    assertReads(2L);
  }

  @Test
  void untouchedFileIsReadAgainAfterADay() {
    putDurably(1, 2);
    awaitVerified(1);
    assertThat(ledger.pieceTable.disk.scrubbedBytes).isEqualTo(2 * PAGE);

    volume.pass(Scrubber.PERIOD);

    await(() -> ledger.pieceTable.disk.scrubbedBytes == 4 * PAGE);
  }
}
