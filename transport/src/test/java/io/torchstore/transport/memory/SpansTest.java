package io.torchstore.transport.memory;

import static org.assertj.core.api.Assertions.assertThat;
import static org.assertj.core.api.Assertions.assertThatThrownBy;

import java.nio.ByteBuffer;
import java.util.Arrays;
import java.util.List;
import org.junit.jupiter.api.AutoClose;
import org.junit.jupiter.api.Test;
import org.junit.jupiter.params.ParameterizedTest;
import org.junit.jupiter.params.provider.ValueSource;

class SpansTest {
  @AutoClose private final HostMemory first = new HostMemory(4096);
  @AutoClose private final HostMemory second = new HostMemory(4096);
  private final Spans spans =
      new Spans(
          List.of(
              new Spans.Span(first, 5, 2),
              new Spans.Span(second, 1, 3),
              new Spans.Span(first, 1, 2)));

  private static byte[] startOf(Memory memory) {
    var target = ByteBuffer.allocate(8);
    memory.read(0, target);
    return target.array();
  }

  @Test
  void writeIsSplitOverTheRangesInTheirOrder() {
    spans.write(0, ByteBuffer.wrap(new byte[] {1, 2, 3, 4, 5, 6, 7}));

    assertThat(startOf(first)).containsExactly(0, 6, 7, 0, 0, 1, 2, 0);
    assertThat(startOf(second)).containsExactly(0, 3, 4, 5, 0, 0, 0, 0);
  }

  @Test
  void readMayStartAndEndAnywhere() {
    byte[] all = {1, 2, 3, 4, 5, 6, 7};
    spans.write(0, ByteBuffer.wrap(all));

    for (int from = 0; from <= all.length; from++) {
      for (int to = from; to <= all.length; to++) {
        var target = ByteBuffer.allocate(to - from);
        spans.read(from, target);
        assertThat(target.array()).isEqualTo(Arrays.copyOfRange(all, from, to));
      }
    }
  }

  @Test
  void onlyWhatRemainsOfABufferMovesAndItsPositionStays() {
    ByteBuffer source = ByteBuffer.wrap(new byte[] {9, 1, 2, 9}, 1, 2);
    ByteBuffer target = ByteBuffer.allocate(5).position(2).limit(4);

    spans.write(1, source);
    spans.read(1, target);

    assertThat(target.array()).containsExactly(0, 0, 1, 2, 0);
    assertThat(source.position()).isEqualTo(1);
    assertThat(target.position()).isEqualTo(2);
  }

  @ParameterizedTest
  @ValueSource(longs = {-1, 6, Long.MAX_VALUE})
  void writeThatDoesNotFitTouchesNothing(long offset) {
    assertThatThrownBy(() -> spans.write(offset, ByteBuffer.wrap(new byte[] {1, 1})))
        .isInstanceOf(IndexOutOfBoundsException.class);

    assertThat(startOf(first)).containsOnly(0);
  }
}
