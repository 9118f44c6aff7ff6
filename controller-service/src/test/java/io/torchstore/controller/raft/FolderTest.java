package io.torchstore.controller.raft;

import static org.assertj.core.api.Assertions.assertThat;
import static org.assertj.core.api.Assertions.assertThatThrownBy;

import io.torchstore.protocol.layout.BlobId;
import java.io.IOException;
import java.nio.file.Files;
import java.nio.file.Path;
import java.util.Arrays;
import java.util.function.Consumer;
import java.util.stream.Stream;
import org.junit.jupiter.api.BeforeEach;
import org.junit.jupiter.api.Test;
import org.junit.jupiter.api.Timeout;
import org.junit.jupiter.api.io.TempDir;
import org.junit.jupiter.params.ParameterizedTest;
import org.junit.jupiter.params.provider.CsvSource;
import org.springframework.util.FileSystemUtils;

@Timeout(60)
class FolderTest {
  /** Two fit in one segment of the log. */
  private static final int ENTRY = 128 << 10;

  @TempDir Path root;
  private Path folder;
  private BlobId saved;
  private BlobId logged;
  private BlobId last;

  /** Leaves a snapshot and two entries after it, as a kill would. */
  @BeforeEach
  void crash() throws Exception {
    folder = root.resolve("crashed");
    Path running = root.resolve("running");
    try (Member member = open(running)) {
      saved = member.add("saved", 1, ENTRY);
    }
    try (Member member = open(running)) {
      logged = member.add("logged", 1, ENTRY);
      last = member.add("last", 1, ENTRY);
      FileSystemUtils.copyRecursively(running, folder);
    }
  }

  private static Member open(Path folder) throws IOException {
    return new Member(LogSettings.lone(folder, true));
  }

  private Path file(String start) throws IOException {
    try (Stream<Path> files = Files.walk(folder)) {
      return files
          .filter(file -> file.getFileName().toString().startsWith(start))
          .findFirst()
          .orElseThrow();
    }
  }

  private void change(String name, Consumer<byte[]> change) throws IOException {
    byte[] bytes = Files.readAllBytes(file(name));
    change.accept(bytes);
    Files.write(file(name), bytes);
  }

  @Test
  void entryThatWasHalfWrittenIsDroppedAndAllBeforeItIsKept() throws Exception {
    change("log_inprogress", bytes -> Arrays.fill(bytes, 3 * ENTRY / 2, bytes.length, (byte) 0));

    try (Member member = open(folder)) {
      assertThat(Stream.of(saved, logged, last).map(member::bytesOf))
          .containsExactly((long) ENTRY, (long) ENTRY, 0L);
    }
  }

  @Test
  void soIsOneThatIsLargerThanASegment() throws Exception {
    Path running = folder;
    folder = root.resolve("crashed again");
    BlobId large;
    try (Member member = open(running)) {
      large = member.add("large", 1);
      FileSystemUtils.copyRecursively(running, folder);
    }
    Path segment = file("log_inprogress");
    Files.write(segment, Arrays.copyOf(Files.readAllBytes(segment), 3 << 18));

    try (Member member = open(folder)) {
      assertThat(Stream.of(last, large).map(member::bytesOf)).containsExactly((long) ENTRY, 0L);
    }
  }

  @ParameterizedTest
  @CsvSource({
    "snapshot, 60000, is damaged",
    "log_inprogress, 60000, corrupted",
    "log_inprogress, 190000, corrupted"
  })
  void flippedBitIsRefusedAndNothingIsDropped(String name, int place, String cause)
      throws Exception {
    change(name, bytes -> bytes[place] ^= 4);
    assertThatThrownBy(() -> open(folder)).hasMessageContainingAll(folder.toString(), cause);

    change(name, bytes -> bytes[place] ^= 4);
    try (Member member = open(folder)) {
      assertThat(Stream.of(saved, logged, last).map(member::bytesOf)).containsOnly((long) ENTRY);
    }
  }

  @Test
  void sizeThatSwallowsTheEntriesAfterItIsNotTakenForATear() throws Exception {
    byte[] log = Files.readAllBytes(file("log_inprogress"));
    int start = 8;
    while (log[start] > 0) {
      start += 1 + log[start] + 4;
    }
    int size = start + 2;
    change("log_inprogress", bytes -> bytes[size] |= (byte) 0x3f);
    change("log_inprogress", bytes -> Arrays.fill(bytes, 3 * ENTRY / 2, bytes.length, (byte) 0));

    assertThatThrownBy(() -> open(folder)).hasMessageContaining("corrupted");
  }

  @Test
  void folderOfALaterReleaseIsRefused() throws Exception {
    Files.writeString(
        file("member"), Files.readString(file("member")).replace("format=1", "format=99"));
    assertThatThrownBy(() -> open(folder)).hasMessageContaining("format 99");
  }
}
