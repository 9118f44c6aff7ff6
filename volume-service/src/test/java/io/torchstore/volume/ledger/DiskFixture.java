package io.torchstore.volume.ledger;

import static io.torchstore.volume.arena.Arenas.HOST;
import static io.torchstore.volume.ledger.SmallVolume.PAGE;
import static io.torchstore.volume.ledger.SmallVolume.remote;
import static org.assertj.core.api.Assertions.assertThat;

import com.google.common.io.MoreFiles;
import io.torchstore.protocol.StoreException;
import io.torchstore.volume.disk.DataFolder;
import java.io.IOException;
import java.io.RandomAccessFile;
import java.nio.ByteBuffer;
import java.nio.file.Path;
import java.time.Duration;
import java.util.List;
import java.util.SplittableRandom;
import java.util.concurrent.CopyOnWriteArrayList;
import java.util.concurrent.atomic.AtomicLong;
import java.util.function.BooleanSupplier;
import java.util.function.Supplier;
import org.junit.jupiter.api.AfterEach;
import org.junit.jupiter.api.BeforeEach;
import org.junit.jupiter.api.Timeout;
import org.junit.jupiter.api.io.TempDir;

/** Four pages of memory over a real folder. A piece's id decides what it holds. */
@Timeout(60)
@SuppressWarnings("SynchronizeOnNonFinalField") // Only a restart replaces the ledger.
abstract class DiskFixture {
  static final Duration WAIT = Duration.ofSeconds(20);

  final List<Long> lost = new CopyOnWriteArrayList<>();
  final List<Long> written = new CopyOnWriteArrayList<>();
  final AtomicLong leases = new AtomicLong();
  @TempDir Path path;
  SmallVolume volume;
  Ledger ledger;
  DiskTier disk;

  @BeforeEach
  void start() {
    start(1000 * PAGE);
  }

  void start(long limitBytes) {
    volume = new SmallVolume();
    ledger = volume.ledger;
    DataFolder folder = DataFolder.open(path, "v");
    disk =
        new DiskTier(
            "v", ledger, volume.arenas, folder, (_, _) -> limitBytes, written::add, lost::add);
    folder.join("store");
  }

  @AfterEach
  void stop() {
    disk.close();
  }

  void restart(long limitBytes) {
    stop();
    start(limitBytes);
  }

  LeaseId newLease() {
    return remote("client", leases.incrementAndGet());
  }

  static ByteBuffer contents(Piece piece) {
    byte[] bytes = new byte[(int) piece.sizeBytes()];
    new SplittableRandom(piece.id()).nextBytes(bytes);
    return ByteBuffer.wrap(bytes);
  }

  void put(long id, long pages) {
    LeaseId lease = newLease();
    Piece piece = ledger.reserve(lease, id, pages * PAGE, HOST, WAIT).orElseThrow();
    volume.arenas.spans(piece.extents()).write(0, contents(piece));
    assertThat(ledger.seal(lease, id)).isTrue();
  }

  static <T> T patiently(Supplier<T> call) {
    while (true) {
      try {
        return call.get();
      } catch (StoreException refusal) {
        if (!refusal.patience().equals(StoreException.UNTIL_DEADLINE)) {
          throw refusal;
        }
      }
    }
  }

  void makeDurable(long id) {
    LeaseId lease = newLease();
    patiently(() -> {
      disk.makeDurable(lease, id);
      return ledger.seal(lease, id);
    });
  }

  void putDurably(long id, long pages) {
    put(id, pages);
    makeDurable(id);
  }

  List<Piece> tryLease(LeaseId lease, Long... ids) {
    return disk.withPieces(lease, List.of(ids), () -> ledger.lease(lease, List.of(ids), false));
  }

  LeaseId hold(Long... ids) {
    LeaseId lease = newLease();
    patiently(() -> tryLease(lease, ids)).forEach(this::assertHasItsBytes);
    return lease;
  }

  void assertHasItsBytes(Piece piece) {
    var bytes = ByteBuffer.allocate((int) piece.sizeBytes());
    piece.bytesIn(volume.arenas).read(0, bytes);
    assertThat(bytes).isEqualTo(contents(piece));
  }

  void assertReads(Long... ids) {
    ledger.release(hold(ids));
  }

  List<Long> inMemory() {
    synchronized (ledger) {
      return ledger.pieceTable.all().stream().map(Piece::id).sorted().toList();
    }
  }

  Path fileOf(long id) throws IOException {
    return MoreFiles.listFiles(path.resolve("pieces")).stream()
        .filter(file -> file.getFileName().toString().startsWith(id + "-"))
        .findAny()
        .orElseThrow();
  }

  void awaitOnDisk(long id) {
    await(() -> ledger.isOnDisk(id));
  }

  void awaitVerified(long id) {
    await(() -> ledger.pieceTable.backing.vouchesFor(id));
  }

  void await(BooleanSupplier condition) {
    synchronized (ledger) {
      ledger.await(condition, WAIT);
      assertThat(condition.getAsBoolean()).isTrue();
    }
  }

  void flipABit(long id) throws IOException {
    try (var file = new RandomAccessFile(fileOf(id).toFile(), "rw")) {
      file.seek(100);
      int good = file.read();
      file.seek(100);
      file.write(good ^ 4);
    }
  }
}
