package io.torchstore.transport.grpc;

import static org.assertj.core.api.Assertions.assertThat;
import static org.assertj.core.api.Assertions.assertThatThrownBy;

import com.google.protobuf.ByteString;
import io.torchstore.protocol.Limits;
import io.torchstore.protocol.StoreException;
import io.torchstore.transport.memory.HostMemory;
import io.torchstore.transport.memory.Spans;
import io.torchstore.wire.Regions;
import java.nio.ByteBuffer;
import java.util.ArrayList;
import java.util.List;
import java.util.Random;
import java.util.stream.IntStream;
import java.util.stream.LongStream;
import java.util.stream.Stream;
import org.junit.jupiter.api.AutoClose;
import org.junit.jupiter.api.Test;
import org.junit.jupiter.params.ParameterizedTest;
import org.junit.jupiter.params.provider.MethodSource;
import org.junit.jupiter.params.provider.ValueSource;

class GrpcTransportTest {
  private static final int SIZE = 8192;

  @AutoClose private final HostMemory memory = new HostMemory(SIZE);

  /** Its two parts lie in the opposite order in memory. */
  private final Spans piece =
      new Spans(
          List.of(
              new Spans.Span(memory, SIZE - 1000, 1000), new Spans.Span(memory, 0, SIZE - 1000)));

  private static Regions.Builder runAt(long offset, long bytes) {
    return Regions.newBuilder().addOffsets(offset).setRunBytes(bytes);
  }

  private byte[] contents() {
    var all = ByteBuffer.allocate(SIZE);
    piece.read(0, all);
    return all.array();
  }

  @ParameterizedTest(name = "seed {0}")
  @ValueSource(longs = {1, 2, 3})
  void gatherMatchesPlainIndexing(long seed) {
    var random = new Random(seed);
    byte[] bytes = randomBytes(random, SIZE);
    piece.write(0, ByteBuffer.wrap(bytes));

    for (int round = 0; round < 200; round++) {
      List<Regions> regions = randomRegions(random);
      int[] indices = indices(regions);
      byte[] expected = new byte[indices.length];
      for (int i = 0; i < indices.length; i++) {
        expected[i] = bytes[indices[i]];
      }

      assertThat(GrpcExporter.gather(piece, regions).toByteArray())
          .as("seed %d, round %d", seed, round)
          .isEqualTo(expected);
    }
  }

  @ParameterizedTest(name = "seed {0}")
  @ValueSource(longs = {1, 2, 3})
  void scatterMatchesPlainIndexingAndLeavesNeighboursAlone(long seed) {
    var random = new Random(seed);
    byte[] expected = new byte[SIZE];

    for (int round = 0; round < 200; round++) {
      List<Regions> regions = randomRegions(random);
      int[] indices = indices(regions);
      // A parsed message's bytes may be a window on a larger array.
      ByteString packed = ByteString.copyFrom(randomBytes(random, indices.length + 3)).substring(3);
      for (int i = 0; i < indices.length; i++) {
        expected[indices[i]] = packed.byteAt(i);
      }

      GrpcExporter.scatter(piece, regions, packed);

      assertThat(contents()).as("seed %d, round %d", seed, round).isEqualTo(expected);
    }
  }

  @Test
  void regionMayEndOnThePiecesLastByte() {
    Regions ends = runAt(0, 1).addCounts(2).addStrides(SIZE - 1).build();

    GrpcExporter.scatter(piece, List.of(ends), ByteString.copyFrom(new byte[] {1, 2}));

    assertThat(contents()).startsWith(1, 0).endsWith(0, 2);
  }

  static Stream<Regions> badRegions() {
    return Stream.of(
            runAt(SIZE - 1, 2),
            runAt(-1, 1),
            runAt(Long.MAX_VALUE, 2),
            runAt(0, 0),
            runAt(0, -1),
            runAt(1, Long.MAX_VALUE),
            runAt(0, 1).addCounts(2),
            runAt(0, 1).addCounts(2).addStrides(SIZE),
            runAt(0, 1).addCounts(0).addStrides(1),
            runAt(0, 1).addCounts(-1).addStrides(1),
            runAt(8, 1).addCounts(2).addStrides(-1),
            runAt(0, 1).addCounts(5).addStrides(1L << 62),
            runAt(0, 4).addCounts(1L << 62).addStrides(0))
        .map(Regions.Builder::build);
  }

  @ParameterizedTest(name = "{index}")
  @MethodSource("badRegions")
  void regionThatIsEmptyOrOutsideIsRefusedBeforeAnyByteMoves(Regions bad) {
    List<Regions> regions = List.of(runAt(0, 1).build(), bad);

    assertThatThrownBy(() -> GrpcExporter.gather(piece, regions))
        .isInstanceOf(StoreException.class)
        .hasMessageContaining("outside its piece");
    assertThatThrownBy(() -> GrpcExporter.scatter(piece, regions, ByteString.copyFromUtf8("ab")))
        .isInstanceOf(StoreException.class)
        .hasMessageContaining("outside its piece");
    assertThat(contents()).containsOnly(0);
  }

  @Test
  void repeatingOneRunCannotAskForMoreThanAChunk() {
    Regions repeated = runAt(0, 1).addCounts(Limits.CHUNK_BYTES + 1).addStrides(0).build();

    assertThatThrownBy(() -> GrpcExporter.gather(piece, List.of(repeated)))
        .hasMessageContaining("the size of a chunk");
  }

  @Test
  void chunkMustBeAsLongAsItsRegions() {
    assertThatThrownBy(() ->
            GrpcExporter.scatter(
                piece, List.of(runAt(0, 3).build()), ByteString.copyFromUtf8("ab")))
        .hasMessage("the regions take 3 bytes and the chunk has 2");
  }

  private static byte[] randomBytes(Random random, int length) {
    byte[] bytes = new byte[length];
    random.nextBytes(bytes);
    return bytes;
  }

  private static List<Regions> randomRegions(Random random) {
    var all = new ArrayList<Regions>();
    for (int left = random.nextInt(4); left > 0; left--) {
      var each = Regions.newBuilder().setRunBytes(random.nextLong(1, 40));
      long reach = each.getRunBytes();
      for (int dimensions = random.nextInt(4); dimensions > 0; dimensions--) {
        long count = random.nextLong(1, 5);
        long stride = random.nextLong(600);
        each.addCounts(count).addStrides(stride);
        reach += (count - 1) * stride;
      }
      random.longs(random.nextInt(4), 0, SIZE - reach + 1).forEach(each::addOffsets);
      all.add(each.build());
    }
    return all;
  }

  /** Where in the piece each packed byte lies. */
  private static int[] indices(List<Regions> regions) {
    var indices = IntStream.builder();
    for (Regions each : regions) {
      LongStream starts = each.getOffsetsList().stream().mapToLong(Long::longValue);
      for (int d = 0; d < each.getCountsCount(); d++) {
        long count = each.getCounts(d);
        long stride = each.getStrides(d);
        starts = starts.flatMap(start -> LongStream.range(0, count).map(i -> start + i * stride));
      }
      starts
          .flatMap(start -> LongStream.range(start, start + each.getRunBytes()))
          .forEach(index -> indices.add((int) index));
    }
    return indices.build().toArray();
  }
}
