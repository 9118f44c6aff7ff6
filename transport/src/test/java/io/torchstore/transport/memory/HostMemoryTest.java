package io.torchstore.transport.memory;

import static org.assertj.core.api.Assertions.assertThat;
import static org.assertj.core.api.Assertions.assertThatThrownBy;

import java.io.IOException;
import java.nio.ByteBuffer;
import java.nio.channels.FileChannel;
import java.nio.file.Files;
import java.nio.file.Path;
import java.nio.file.StandardOpenOption;
import java.nio.file.attribute.PosixFilePermissions;
import org.junit.jupiter.api.AutoClose;
import org.junit.jupiter.api.Test;

class HostMemoryTest {
  private static final int SIZE = 4 << 20;

  @AutoClose private final HostMemory memory = new HostMemory(SIZE);

  private static byte[] read(Memory from, long offset, int length) {
    var target = ByteBuffer.allocate(length);
    from.read(offset, target);
    return target.array();
  }

  /** Java cannot use the descriptor itself, and only root may open the file anew as it is. */
  private FileChannel openedToWrite() throws IOException {
    Path path = Path.of("/proc/self/fd/" + memory.descriptor());
    Files.setPosixFilePermissions(path, PosixFilePermissions.fromString("rw-------"));
    return FileChannel.open(path, StandardOpenOption.WRITE);
  }

  @Test
  void writeChangesOnlyItsOwnBytes() {
    memory.write(4095, ByteBuffer.wrap(new byte[] {1, 2}));

    assertThat(read(memory, 4094, 4)).containsExactly(0, 1, 2, 0);
  }

  @Test
  void holderOfTheDescriptorSharesTheBytes() throws IOException {
    try (var file = openedToWrite()) {
      file.write(ByteBuffer.wrap(new byte[] {7}), SIZE - 1);
    }

    assertThat(read(memory, SIZE - 1, 1)).containsExactly(7);
  }

  @Test
  void holderOfTheDescriptorCannotShrinkTheFile() throws IOException {
    try (var file = openedToWrite()) {
      assertThatThrownBy(() -> file.truncate(0)).isInstanceOf(IOException.class);
      assertThat(file.size()).isEqualTo(SIZE);
    }
  }

  @Test
  void warmingKeepsWhatWasWritten() {
    memory.write(0, ByteBuffer.wrap(new byte[] {5}));

    memory.warm();

    assertThat(read(memory, 0, 2)).containsExactly(5, 0);
  }

  @Test
  void offsetsReachPast4Gib() {
    try (var sparse = new HostMemory(5L << 30)) {
      sparse.write(1L << 32, ByteBuffer.wrap(new byte[] {9}));

      assertThat(read(sparse, 1L << 32, 1)).containsExactly(9);
      assertThat(read(sparse, 0, 1)).containsExactly(0);
    }
  }

  @Test
  void accessOutsideTheMemoryThrows() {
    assertThatThrownBy(() -> read(memory, SIZE - 1, 2))
        .isInstanceOf(IndexOutOfBoundsException.class);
    assertThatThrownBy(() -> memory.write(-1, ByteBuffer.allocate(1)))
        .isInstanceOf(IndexOutOfBoundsException.class);
  }

  @Test
  void useAfterCloseThrowsRatherThanCrashes() {
    var closed = new HostMemory(4096);
    closed.close();

    assertThatThrownBy(() -> read(closed, 0, 1)).isInstanceOf(IllegalStateException.class);
  }
}
