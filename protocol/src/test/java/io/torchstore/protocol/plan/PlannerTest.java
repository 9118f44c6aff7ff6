package io.torchstore.protocol.plan;

import static java.nio.charset.StandardCharsets.UTF_8;
import static org.assertj.core.api.Assertions.assertThat;
import static org.assertj.core.api.Assertions.assertThatThrownBy;

import com.google.common.base.Splitter;
import com.google.common.collect.Lists;
import com.google.common.io.Resources;
import io.torchstore.protocol.layout.BlobId;
import io.torchstore.protocol.layout.Box;
import io.torchstore.protocol.layout.Layout;
import io.torchstore.protocol.layout.Schema;
import io.torchstore.protocol.plan.Copy.Dim;
import io.torchstore.protocol.plan.Copy.End;
import io.torchstore.protocol.plan.StridedCopies.Span;
import io.torchstore.wire.LayoutProto;
import io.torchstore.wire.Regions;
import java.io.IOException;
import java.lang.foreign.MemorySegment;
import java.util.ArrayList;
import java.util.List;
import java.util.Map;
import java.util.Random;
import java.util.stream.IntStream;
import java.util.stream.LongStream;
import java.util.stream.Stream;
import org.junit.jupiter.api.Test;
import org.junit.jupiter.params.ParameterizedTest;
import org.junit.jupiter.params.provider.MethodSource;

/** The planner against plain indexing. */
class PlannerTest {
  private static final Block NOWHERE = new Block(MemorySegment.NULL, Block.HOST);
  private static final int SEEDS = 500;

  /** The offsets of one element. */
  private record Move(long stored, long local) {}

  private static List<String> split(String text, char at) {
    return Splitter.on(at).trimResults().splitToList(text);
  }

  private static List<Long> numbers(String text) {
    return split(text, ',').stream().filter(each -> !each.isEmpty()).map(Long::valueOf).toList();
  }

  private static Box box(String text) {
    List<String> halves = split(text.replace("!", ""), '+');
    return new Box(numbers(halves.get(0)), numbers(halves.get(1)));
  }

  /** Every index, in row-major order. */
  private static List<List<Long>> indices(List<Long> sizes) {
    return Lists.cartesianProduct(
        sizes.stream().map(size -> LongStream.range(0, size).boxed().toList()).toList());
  }

  private static long dot(List<Long> index, List<Long> strides) {
    return IntStream.range(0, index.size()).mapToLong(d -> index.get(d) * strides.get(d)).sum();
  }

  private static List<Move> moves(List<Copy> copies) {
    var moves = new ArrayList<Move>();
    for (Copy copy : copies) {
      for (List<Long> index : indices(Lists.transform(copy.dims(), Dim::size))) {
        moves.add(
            new Move(
                copy.stored().start() + dot(index, Lists.transform(copy.dims(), Dim::storedStride)),
                copy.local().start() + dot(index, Lists.transform(copy.dims(), Dim::localStride))));
      }
    }
    return moves;
  }

  private static Layout layout(Element element, List<Long> shape, int entries, List<Box> boxes) {
    var wire = LayoutProto.Schema.newBuilder();
    wire.addFormsBuilder()
        .setDtype(element.dtype())
        .setElementBytes(element.sizeBytes())
        .addAllShape(shape);
    wire.addNodesBuilder().setContainer(LayoutProto.Node.Container.DICT);
    IntStream.range(0, entries).forEach(i -> wire.addNodesBuilder().setText("" + i).setForm(0));
    var held = LayoutProto.Boxes.newBuilder();
    boxes.forEach(b -> held.addBoxesBuilder().addAllOffsets(b.offsets()).addAllSizes(b.sizes()));
    var layout = LayoutProto.Layout.newBuilder().addForms(held).build();
    var schema = new Schema(BlobId.of(wire.build().toByteString()), wire.build());
    return new Layout(BlobId.of(layout.toByteString()), schema, layout);
  }

  static Stream<String> vectors() throws IOException {
    return Resources.readLines(Resources.getResource("plan-vectors.txt"), UTF_8).stream()
        .filter(line -> !line.startsWith("#"));
  }

  @ParameterizedTest
  @MethodSource("vectors")
  void findsEachElementWherePythonsPlannerDoes(String vector) {
    List<String> fields = split(vector, '|');
    List<String> kind = split(fields.get(0), ' ');
    var element = new Element(kind.get(0), Integer.parseInt(kind.get(1)));
    int entries = Integer.parseInt(fields.get(2));
    var pieces = new ArrayList<List<String>>();
    var layouts = new ArrayList<Layout>();
    for (String piece : split(fields.get(3), '/')) {
      pieces.add(Splitter.on(' ').omitEmptyStrings().splitToList(piece));
      List<Box> boxes = Lists.transform(pieces.getLast(), PlannerTest::box);
      layouts.add(layout(element, numbers(fields.get(1)), entries, boxes));
    }
    List<Long> strides = Lists.transform(numbers(fields.get(5)), s -> s * element.sizeBytes());
    var part = new Part(box(fields.get(4)), element, strides, NOWHERE);
    var planner = new Planner(new Contents(layouts), Map.of("" + (entries - 1), List.of(part)));

    var found = new ArrayList<String>();
    for (int piece = 0; piece < pieces.size(); piece++) {
      List<String> boxes = pieces.get(piece);
      List<Integer> skipped =
          IntStream.range(0, boxes.size())
              .filter(i -> boxes.get(i).startsWith("!"))
              .boxed()
              .toList();
      for (Move move : moves(planner.copies(piece, skipped))) {
        found.add(move.local + " from " + piece + ":" + move.stored);
      }
    }
    var places = split(fields.get(6), ' ').iterator();
    assertThat(found)
        .containsExactlyInAnyOrderElementsOf(
            indices(part.box().sizes()).stream()
                .map(index -> dot(index, strides) + " from " + places.next())
                .toList());
  }

  @Test
  void aBoxThatWritersOfTwoSchemasStoreIsReadOnce() {
    var element = new Element("int32", 4);
    Box left = box("0+2");
    Box right = box("2+2");
    var contents =
        new Contents(
            List.of(
                layout(element, List.of(4L), 1, List.of(left)),
                layout(element, List.of(4L), 2, List.of(left, right))));
    var whole = new Part(box("0+4"), element, List.of(4L), NOWHERE);
    var planner = new Planner(contents, Map.of("0", List.of(whole)));

    assertThat(moves(planner.copies(0, List.of()))).containsExactly(new Move(0, 0), new Move(4, 4));
    assertThat(moves(planner.copies(1, List.of())))
        .containsExactly(new Move(128, 8), new Move(132, 12));
  }

  /** Boxes of dense stored ones, with any local strides. */
  private static List<Copy> randomCopies(Random random) {
    var copies = new ArrayList<Copy>();
    for (long start = 0; copies.size() < 3; ) {
      var element = new Element("any", 1 << random.nextInt(5));
      var dims = new ArrayList<Dim>();
      long stored = element.sizeBytes();
      long local = element.sizeBytes();
      for (int d = random.nextInt(5); d > 0; d--) {
        int size = random.nextInt(1, 6);
        dims.addFirst(new Dim(size, stored, local));
        stored *= size + random.nextInt(2);
        local *= size + random.nextInt(2);
      }
      var here = new End(element, 1_000_000L * copies.size());
      copies.add(Copy.of(dims, new End(element, start), here, NOWHERE));
      start += Math.ceilDiv(stored, 64) * 64;
    }
    return copies;
  }

  @Test
  void placedCopiesFollowTheirBytesIntoScatteredSpans() {
    for (int seed = 0; seed < SEEDS; seed++) {
      var random = new Random(seed);
      List<Copy> copies = randomCopies(random);
      List<Move> moves = moves(copies);
      var spans = new ArrayList<Span>();
      var pages = new ArrayList<Long>();
      while (64L * pages.size() <= moves.getLast().stored) {
        var span = new Span(random.nextLong(1L << 40) * 64, 64L * random.nextInt(1, 9));
        spans.add(span);
        LongStream.range(0, span.sizeBytes() / 64).forEach(i -> pages.add(span.address() + 64 * i));
      }

      assertThat(moves(StridedCopies.placed(copies, spans)))
          .as("seed %d", seed)
          .isEqualTo(
              Lists.transform(
                  moves, m -> new Move(pages.get((int) (m.stored / 64)) + m.stored % 64, m.local)));
      assertThatThrownBy(() -> StridedCopies.placed(copies, spans.subList(0, spans.size() - 1)))
          .hasMessageContaining("smaller than its layout");
    }
  }

  @Test
  void batchesAreBoundedAndTheirRegionsNameTheBytesThatTheyPack() {
    for (int seed = 0; seed < SEEDS; seed++) {
      var random = new Random(seed);
      List<Copy> copies = randomCopies(random);
      int limit = 256 << random.nextInt(4);
      var found = new ArrayList<Move>();
      for (List<Copy> batch : StridedCopies.batches(copies, limit)) {
        List<Long> sent = bytesOf(StridedCopies.regions(batch));
        assertThat(sent)
            .hasSize((int) StridedCopies.sizeBytes(batch))
            .hasSizeLessThanOrEqualTo(limit);
        for (Copy packed : StridedCopies.packed(batch, 0)) {
          assertThat(packed.stored().start() % packed.stored().element().sizeBytes()).isZero();
          moves(List.of(packed))
              .forEach(move -> found.add(new Move(sent.get((int) move.stored), move.local)));
        }
      }
      found.sort((a, b) -> Long.compare(a.stored, b.stored));
      assertThat(found).as("seed %d", seed).isEqualTo(moves(copies));
    }
  }

  /** The offset of each packed byte, as volume.proto defines it. */
  private static List<Long> bytesOf(List<Regions> regions) {
    var bytes = new ArrayList<Long>();
    for (Regions each : regions) {
      for (long offset : each.getOffsetsList()) {
        for (List<Long> index : indices(each.getCountsList())) {
          long start = offset + dot(index, each.getStridesList());
          LongStream.range(start, start + each.getRunBytes()).forEach(bytes::add);
        }
      }
    }
    return bytes;
  }
}
