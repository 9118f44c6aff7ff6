package io.torchstore.volume.disk;

import static java.nio.ByteOrder.LITTLE_ENDIAN;
import static org.assertj.core.api.Assertions.assertThat;
import static org.assertj.core.api.Assertions.assertThatThrownBy;
import static org.assertj.core.api.Assertions.tuple;

import com.google.common.hash.Hashing;
import com.google.common.io.MoreFiles;
import io.torchstore.transport.memory.HostMemory;
import io.torchstore.transport.memory.Spans;
import java.io.IOException;
import java.io.UncheckedIOException;
import java.nio.ByteBuffer;
import java.nio.file.Files;
import java.nio.file.Path;
import java.nio.file.attribute.FileTime;
import java.util.Arrays;
import java.util.List;
import java.util.SplittableRandom;
import java.util.concurrent.atomic.AtomicInteger;
import org.junit.jupiter.api.AutoClose;
import org.junit.jupiter.api.Test;
import org.junit.jupiter.api.io.TempDir;
import org.springframework.util.FileSystemUtils;

class DataFolderTest {
  private static final int MIB = 1 << 20;

  @AutoClose private final HostMemory memory = new HostMemory(4 * MIB);
  @TempDir private Path path;

  /** Out of order, and with a seam inside a block. */
  private final Spans spans =
      new Spans(List.of(new Spans.Span(memory, 3 * MIB, 4096), new Spans.Span(memory, 0, 2 * MIB)));

  private static byte[] contents(long id, long sizeBytes) {
    byte[] bytes = new byte[(int) sizeBytes];
    for (int i = 0; i < bytes.length; i++) {
      bytes[i] = (byte) ((id + i) % 251);
    }
    return bytes;
  }

  private DataFolder joined() {
    DataFolder folder = DataFolder.open(path, "v");
    folder.join("store");
    return folder;
  }

  private PieceFile write(DataFolder folder, long id, long sizeBytes, String gpu)
      throws IOException {
    spans.write(0, ByteBuffer.wrap(contents(id, sizeBytes)));
    return folder.write(id, sizeBytes, gpu, spans, () -> true).orElseThrow();
  }

  private void assertReadsBack(PieceFile file) throws IOException {
    memory.bytes().fill((byte) 0);
    file.read(spans);
    var bytes = ByteBuffer.allocate((int) file.sizeBytes());
    spans.read(0, bytes);
    assertThat(Arrays.mismatch(bytes.array(), contents(file.id(), file.sizeBytes()))).isEqualTo(-1);
  }

  private static void flip(Path file, int bit) throws IOException {
    byte[] bytes = Files.readAllBytes(file);
    bytes[bit / 8] ^= (byte) (1 << (bit % 8));
    Files.write(file, bytes);
  }

  @Test
  void sampleOfFormatOneOpensAndIsWhatThisReleaseWrites() throws IOException {
    FileSystemUtils.copyRecursively(Path.of("src/test/resources/volume-format-1"), path);

    assertThat(DataFolder.volumeOf(path)).contains("sample");
    try (DataFolder folder = DataFolder.open(path, "sample")) {
      assertThat(folder.storeId()).isEqualTo("3f2b8c1e-7a54-4d09-9b6e-52c0d8a41f77");
      List<PieceFile> pieces = folder.scan().pieces();
      assertThat(pieces)
          .extracting(PieceFile::id, PieceFile::sizeBytes, PieceFile::gpu)
          .containsExactlyInAnyOrder(
              tuple(7L, 5000L, ""),
              tuple(8L, 0L, ""),
              tuple(9L, 100L, "00112233445566778899aabbccddeeff"));
      for (PieceFile piece : pieces) {
        assertReadsBack(piece);
        assertThat(write(folder, piece.id(), piece.sizeBytes(), piece.gpu()).path())
            .hasSameBinaryContentAs(piece.path());
      }
    }
  }

  @Test
  void piecesOfAnySizeAreFoundAgain() throws IOException {
    try (DataFolder folder = joined()) {
      for (int size : new int[] {0, 1, 4097, MIB, 2 * MIB + 3}) {
        write(folder, size + 1L, size, "");
      }
    }
    try (DataFolder folder = DataFolder.open(path, "v")) {
      List<PieceFile> pieces = folder.scan().pieces();
      assertThat(pieces).hasSize(5);
      for (PieceFile piece : pieces) {
        assertReadsBack(piece);
      }
    }
  }

  @Test
  void openFileGivesAnyRangeEvenOnceItHasBeenRemoved() throws IOException {
    int size = MIB + 3;
    try (DataFolder folder = joined()) {
      PieceFile piece = write(folder, 1, size, "");
      try (var file = new OpenFile(piece, UncheckedIOException::new)) {
        Files.delete(piece.path());
        file.verify();
        var random = new SplittableRandom(1);
        for (int i = 0; i < 50; i++) {
          int start = random.nextInt(size);
          int end = i % 2 == 0 ? size : random.nextInt(start, Math.min(size, start + 70_000));
          var bytes = ByteBuffer.allocate(end - start);
          file.read(start, bytes);
          assertThat(
                  Arrays.mismatch(bytes.array(), Arrays.copyOfRange(contents(1, size), start, end)))
              .isEqualTo(-1);
        }
      }
    }
  }

  @Test
  void everyFlippedBitAndEveryCutIsNoticed() throws IOException {
    try (DataFolder folder = joined()) {
      PieceFile piece = write(folder, 1, 10, "");
      byte[] whole = Files.readAllBytes(piece.path());
      for (int bit = 0; bit < whole.length * 8; bit++) {
        flip(piece.path(), bit);
        assertThatThrownBy(() -> piece.read(spans)).isInstanceOf(DamagedFile.class);
        Files.write(piece.path(), Arrays.copyOf(whole, bit / 8));
        assertThatThrownBy(() -> piece.read(spans)).isInstanceOf(DamagedFile.class);
        Files.write(piece.path(), whole);
      }
      assertReadsBack(piece);
    }
  }

  @Test
  void anotherPiecesBytesAreNoticedWithOrWithoutTheirHeader() throws IOException {
    try (DataFolder folder = joined()) {
      PieceFile piece = write(folder, 1, 10, "");
      byte[] own = Files.readAllBytes(piece.path());
      byte[] other = Files.readAllBytes(write(folder, 2, 10, "").path());

      Files.write(piece.path(), other);
      assertThatThrownBy(() -> piece.read(spans)).hasMessageEndingWith("holds another piece");
      System.arraycopy(own, 0, other, 0, 64);
      Files.write(piece.path(), other);
      assertThatThrownBy(() -> piece.read(spans)).hasMessageEndingWith("fails its checksum");
    }
  }

  @Test
  void scanRemovesWhatIsHalfWrittenRepeatedOrCutAndNothingElse() throws IOException {
    try (DataFolder folder = joined()) {
      Path later = write(folder, 1, 10, "").path();
      Files.setLastModifiedTime(write(folder, 1, 10, "").path(), FileTime.fromMillis(0));
      Files.write(write(folder, 2, 10, "").path(), new byte[70]);
      Files.writeString(path.resolve("pieces/3-0.partial"), "half");
      Path note = Files.writeString(path.resolve("pieces/note.txt"), "not ours");

      DataFolder.Found found = folder.scan();

      assertThat(found.damaged()).isEqualTo(1);
      assertThat(found.pieces()).extracting(PieceFile::id).containsExactly(1L);
      assertThat(MoreFiles.listFiles(path.resolve("pieces")))
          .containsExactlyInAnyOrder(note, later);
    }
  }

  @Test
  void writeThatIsCalledOffLeavesNoFile() throws IOException {
    var blocks = new AtomicInteger();
    try (DataFolder folder = joined()) {
      assertThat(folder.write(1, 2 * MIB, "", spans, () -> blocks.incrementAndGet() < 3)).isEmpty();
    }
    assertThat(blocks).hasValue(3);
    assertThat(path.resolve("pieces")).isEmptyDirectory();
  }

  @Test
  void folderInUseOrOfAnotherVolumeIsRefused() {
    try (var _ = joined()) {
      assertThatThrownBy(() -> DataFolder.open(path, "v"))
          .hasMessageContaining("another volume is using it");
    }
    assertThatThrownBy(() -> DataFolder.open(path, "w"))
        .hasMessageContaining("it belongs to volume v, not w");
    try (DataFolder folder = DataFolder.open(path, "v")) {
      assertThat(folder.storeId()).isEqualTo("store");
    }
  }

  @Test
  void labelIsMendedFromItsCopyAndWithoutOneNothingIsWiped() throws IOException {
    PieceFile piece;
    try (DataFolder folder = joined()) {
      piece = write(folder, 1, 10, "");
    }
    Path label = path.resolve("label");
    Path copy = path.resolve("label.copy");
    for (int at = 0; at < Files.size(copy); at++) {
      flip(label, at * 8 + at % 8);
      try (DataFolder folder = DataFolder.open(path, "v")) {
        assertThat(folder.storeId()).isEqualTo("store");
      }
      assertThat(label).hasSameBinaryContentAs(copy);
    }

    flip(label, 130);
    Files.delete(copy);
    assertThatThrownBy(() -> DataFolder.open(path, "v")).hasMessageContaining("no good copy");
    Files.delete(label);
    assertThatThrownBy(() -> DataFolder.open(path, "v")).hasMessageContaining("no label");
    assertReadsBack(piece);
  }

  @Test
  void laterFormatIsRefusedAndKept() throws IOException {
    try (DataFolder folder = joined()) {
      Path file = write(folder, 1, 10, "").path();
      ByteBuffer bytes = ByteBuffer.wrap(Files.readAllBytes(file)).order(LITTLE_ENDIAN);
      bytes.putInt(8, 2).putInt(60, Hashing.crc32().hashBytes(bytes.array(), 0, 60).asInt());
      Files.write(file, bytes.array());

      assertThatThrownBy(folder::scan).hasMessageContaining("has format 2");
      assertThat(file).exists();
    }
    Files.writeString(path.resolve("label"), "format=2\nanything\ncrc32=5b76d875\n");
    assertThatThrownBy(() -> DataFolder.open(path, "v")).hasMessageContaining("has format 2");
  }
}
