package io.torchstore.volume.ledger;

import static io.torchstore.volume.arena.Arenas.HOST;
import static io.torchstore.volume.ledger.SmallVolume.PAGE;
import static io.torchstore.volume.ledger.SmallVolume.assertRefused;
import static org.assertj.core.api.Assertions.assertThat;
import static org.assertj.core.api.Assertions.assertThatThrownBy;

import io.torchstore.wire.ErrorCode;
import java.io.IOException;
import java.nio.file.Files;
import java.nio.file.Path;
import java.time.Duration;
import java.util.ArrayList;
import java.util.List;
import java.util.SplittableRandom;
import java.util.concurrent.Callable;
import java.util.concurrent.Executors;
import java.util.concurrent.Future;
import org.junit.jupiter.api.Test;

@SuppressWarnings("SynchronizeOnNonFinalField") // Only a restart replaces the ledger.
class DiskTierTest extends DiskFixture {
  @Test
  void pieceIsWrittenBehindUnlessItIsFreedFirst() {
    synchronized (ledger) {
      put(1, 2);
      volume.orderFreed(1);
    }
    assertThat(volume.usedBytes()).isZero();
    put(2, 1);

    awaitOnDisk(2);

    assertThat(ledger.pieceTable.disk.writtenBytes).isEqualTo(PAGE);
    assertThat(ledger.pieceTable.disk.unwrittenBytes).isZero();
    assertThat(written).containsExactly(2L);
  }

  @Test
  void copiesMakeWayFirstAndThenTheLeastRecentlyUsedPieceThatNobodyHolds() {
    var copies = new CopyCache(ledger);
    List.of(1L, 2L, 3L).forEach(id -> putDurably(id, 1));
    List.of(1L, 2L, 3L).forEach(this::awaitVerified);
    hold(1L);
    assertReads(3L);
    assertReads(2L);
    LeaseId fetch = newLease();
    copies.beginFetch(
        fetch,
        List.of(new CopyCache.Wanted(9, PAGE, true)),
        copy -> {
          copies.advance(copy, PAGE);
          copies.endPull(copy, null);
        });
    ledger.release(fetch);
    assertThat(ledger.pieceIds()).containsExactlyInAnyOrder(1L, 2L, 3L);

    assertThat(copies.makeWay(HOST, PAGE)).isZero();
    assertThat(inMemory()).containsExactly(1L, 2L, 3L);
    assertThat(copies.makeWay(HOST, 2 * PAGE)).isZero();
    assertThat(inMemory()).containsExactly(1L, 2L);
    assertThat(ledger.pieceIds()).containsExactlyInAnyOrder(1L, 2L, 3L);
  }

  @Test
  void restartFindsExactlyWhatWasSealedAndNotFreed() {
    putDurably(1, 3);
    putDurably(2, 3);
    hold(2L);
    volume.orderFreed(2);
    assertThat(ledger.pieceIds()).containsExactly(1L);
    put(3, 1);
    put(4, 0);
    volume.reserve(newLease(), 5, 0);

    restart(1000 * PAGE);

    assertThat(ledger.pieceIds()).containsExactlyInAnyOrder(1L, 3L, 4L);
    assertThat(volume.usedBytes()).isZero();
    assertThat(ledger.isSealed(1)).isTrue();
    assertRefused(ErrorCode.PUT_ABORTED, () -> volume.reserve(newLease(), 1, PAGE));
    assertReads(1L, 3L, 4L);
  }

  @Test
  void restartKeepsTheCapAtWhatIsStored() {
    putDurably(1, 3);
    putDurably(2, 3);

    restart(PAGE);

    assertThat(disk.hostBytes()).isEqualTo(6 * PAGE);
    volume.orderFreed(1);
    putDurably(3, 3);
    assertReads(2L);
  }

  @Test
  void piecesAreWrittenBehindOldestFirst() {
    List.of(3L, 1L, 4L, 2L).forEach(id -> put(id, 1));

    awaitOnDisk(2);

    assertThat(written).containsExactly(3L, 1L, 4L, 2L);
  }

  @Test
  void pieceThatIsKeptAgainAfterItsOrderToGoIsWrittenAgain() {
    putDurably(1, 4);
    LeaseId lease = newLease();
    Piece piece = tryLease(lease, 1L).getFirst();
    volume.orderFreed(1);
    assertThat(new CopyCache(ledger).keep(piece)).isTrue();
    ledger.release(lease);

    put(2, 4);

    assertReads(1L);
  }

  @Test
  void readersAndWritersTakeTurnsInMemoryThatIsFarTooSmall() throws Exception {
    var tasks = new ArrayList<Callable<Boolean>>();
    for (long thread = 0; thread < 4; thread++) {
      long first = 100 * thread + 1;
      tasks.add(() -> {
        var random = new SplittableRandom(first);
        for (long id = first; id < first + 20; id++) {
          put(id, 1 + id % 2);
          assertReads(random.nextLong(first, id + 1), random.nextLong(first, id + 1));
          put(id + 50, 1);
          volume.orderFreed(id + 50);
        }
        return true;
      });
    }
    try (var threads = Executors.newCachedThreadPool()) {
      for (Future<Boolean> each : threads.invokeAll(tasks)) {
        each.get();
      }
    }
    assertThat(ledger.pieceTable.disk.loadedBytes).isPositive();
    assertThat(ledger.pieceIds()).hasSize(80);

    ledger.obey(ledger.pieceIds(), 1000);
    restart(PAGE);
    assertThat(path.resolve("pieces")).isEmptyDirectory();
    assertThat(lost).isEmpty();
  }

  @Test
  void damagedFileIsRemovedAndReportedAndNeverServed() throws IOException {
    put(1, 2);
    put(2, 2);
    restart(1000 * PAGE);
    Path file = fileOf(1);
    byte[] bytes = Files.readAllBytes(file);
    bytes[5000] ^= 4;
    Files.write(file, bytes);

    LeaseId lease = newLease();
    assertThatThrownBy(() -> patiently(() -> tryLease(lease, 1L, 2L)))
        .hasMessageContaining("fails its checksum");

    assertThat(lost).containsExactly(1L);
    assertRefused(ErrorCode.VERSION_EVICTED, () -> hold(1L));
    ledger.release(lease);
    assertReads(2L);
    assertThat(volume.usedBytes()).isEqualTo(2 * PAGE);
    assertThat(ledger.pieceIds()).containsExactly(2L);
    restart(1000 * PAGE);
    assertThat(file).doesNotExist();
  }

  @Test
  void fileThatCannotBeReadForNowIsKept() throws IOException {
    put(1, 1);
    restart(1000 * PAGE);
    Path file = fileOf(1);
    Path aside = Files.move(file, path.resolve("aside"));
    Files.createDirectory(file);

    assertRefused(ErrorCode.UNAVAILABLE, () -> hold(1L));

    Files.delete(file);
    Files.move(aside, file);
    assertReads(1L);
    assertThat(lost).isEmpty();
  }

  @Test
  void fullDiskRefusesADurablePutAndLeavesAnotherInMemoryUntilThereIsRoom() {
    restart(3 * PAGE);
    putDurably(1, 2);

    assertRefused(ErrorCode.STORE_FULL, () -> putDurably(2, 2));
    assertThat(ledger.pieceIds()).containsExactly(1L);

    put(3, 3);
    assertRefused(
        ErrorCode.STORE_FULL,
        () ->
            patiently(() -> {
              ledger.reserve(newLease(), 4, 2 * PAGE, HOST, Duration.ofMillis(50));
              throw ledger.full("v", HOST, 2 * PAGE);
            }));
    assertThat(ledger.full("v", HOST, 2 * PAGE)).hasMessageContaining("that --disk allows");
    assertThat(ledger.pieceTable.disk.failedWrites).isEqualTo(2);
    assertReads(3L);

    volume.orderFreed(1);
    awaitOnDisk(3);
  }

  @Test
  void failingDiskRefusesADurablePutWithTheCause() throws IOException {
    Files.delete(path.resolve("pieces"));
    put(1, 1);

    assertThatThrownBy(() -> makeDurable(1))
        .hasMessageContainingAll("volume v cannot write 4.0 KiB", "NoSuchFileException");
    assertThat(volume.usedBytes()).isZero();
  }

  @Test
  void readThatNeedsMoreMemoryThanThereIsIsRefused() {
    put(1, 3);
    put(2, 3);

    assertRefused(ErrorCode.STORE_FULL, () -> hold(1L, 2L));
    assertReads(1L);
    assertReads(2L);
  }

  @Test
  void readWaitsForOtherReadersMemoryButNotForEver() {
    putDurably(1, 3);
    putDurably(2, 3);
    LeaseId other = hold(2L);
    LeaseId lease = newLease();

    assertThatThrownBy(() -> tryLease(lease, 1L)).hasMessageContaining("making room");
    volume.pass(Loads.BLOCKED_TOO_LONG);
    assertThatThrownBy(() -> tryLease(lease, 1L)).hasMessageContaining("held by readers");

    ledger.release(other);
    assertReads(1L);
  }
}
