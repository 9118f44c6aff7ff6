package io.torchstore.protocol.plan;

import static java.nio.charset.StandardCharsets.UTF_8;
import static org.assertj.core.api.Assertions.assertThat;

import com.google.common.io.Resources;
import java.io.IOException;
import java.lang.foreign.MemorySegment;
import java.util.HexFormat;
import java.util.Random;
import java.util.stream.IntStream;
import java.util.stream.Stream;
import org.junit.jupiter.api.Test;
import org.junit.jupiter.params.ParameterizedTest;
import org.junit.jupiter.params.provider.MethodSource;

class ChecksumTest {
  static Stream<String> vectors() throws IOException {
    return Resources.readLines(Resources.getResource("checksum-vectors.txt"), UTF_8).stream()
        .filter(line -> !line.startsWith("#"));
  }

  @ParameterizedTest
  @MethodSource("vectors")
  void aBoxHasItsChecksumWhereverItIsCut(String vector) {
    String[] fields = vector.split(" ", -1);
    long expected = HexFormat.fromHexDigitsToLong(fields[0]);
    MemorySegment box = MemorySegment.ofArray(HexFormat.of().parseHex(fields[1]));

    for (long first = 0; first <= box.byteSize(); first++) {
      for (long second = first; second <= box.byteSize(); second++) {
        var checksum = new Checksum();
        checksum.add(second, box.asSlice(second));
        checksum.add(0, box.asSlice(0, first));
        checksum.add(first, box.asSlice(first, second - first));
        assertThat(checksum.value()).as("cut at %d and %d", first, second).isEqualTo(expected);
      }
    }
  }

  @Test
  void threadsAddRangesAtOnce() {
    int ranges = 50_000;
    long rangeBytes = 21;
    byte[] bytes = new byte[(int) (ranges * rangeBytes)];
    new Random(1).nextBytes(bytes);
    MemorySegment box = MemorySegment.ofArray(bytes);
    var checksum = new Checksum();
    IntStream.range(0, ranges)
        .parallel()
        .forEach(n -> checksum.add(n * rangeBytes, box.asSlice(n * rangeBytes, rangeBytes)));
    var whole = new Checksum();
    whole.add(0, box);
    assertThat(checksum.value()).isEqualTo(whole.value());
  }
}
