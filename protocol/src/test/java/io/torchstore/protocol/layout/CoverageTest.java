package io.torchstore.protocol.layout;

import static io.torchstore.protocol.layout.Layouts.OBJECT;
import static io.torchstore.protocol.layout.Layouts.ROOT;
import static io.torchstore.protocol.layout.Layouts.assertRefused;
import static io.torchstore.protocol.layout.Layouts.dict;
import static io.torchstore.protocol.layout.Layouts.entry;
import static io.torchstore.protocol.layout.Layouts.floats;
import static io.torchstore.protocol.layout.Layouts.layout;
import static io.torchstore.protocol.layout.Layouts.plain;
import static io.torchstore.protocol.layout.Layouts.range;
import static io.torchstore.protocol.layout.Layouts.schema;
import static io.torchstore.protocol.layout.Layouts.stateDict;
import static org.assertj.core.api.Assertions.assertThat;
import static org.assertj.core.api.Assertions.assertThatNoException;
import static org.assertj.core.api.Assertions.catchThrowable;

import java.util.ArrayList;
import java.util.Arrays;
import java.util.Collections;
import java.util.HashSet;
import java.util.List;
import java.util.Random;
import org.junit.jupiter.api.Test;
import org.junit.jupiter.params.ParameterizedTest;
import org.junit.jupiter.params.provider.ValueSource;

class CoverageTest {
  private static final int SIDE = 5;

  private final Schema vector = stateDict("w", floats(8));

  private static void check(Layout... layouts) {
    Coverage.check(List.of(layouts));
  }

  private static void assertCovers(Layout... layouts) {
    assertThatNoException().isThrownBy(() -> check(layouts));
  }

  @Test
  void unevenAndEmptyShardsCoverTheirTensor() {
    assertCovers(layout(vector, range(5, 3)), layout(vector), layout(vector, range(0, 5)));
  }

  @Test
  void tensorWithoutElementsNeedsNoBox() {
    assertCovers(layout(plain(floats(0, 8))));
  }

  @Test
  void gapIsRefusedWithItsSize() {
    assertRefused(
        () -> check(layout(vector, range(0, 3)), layout(vector, range(4, 4))),
        "entry \"w\"",
        "7 of the 8 elements");
  }

  @Test
  void scalarThatNoWriterHoldsIsAGap() {
    assertRefused(() -> check(layout(plain(OBJECT))), "0 of the 1 elements");
  }

  @Test
  void overlapIsRefusedEvenWhenAGapMakesUpForIt() {
    assertRefused(
        () -> check(layout(vector, range(0, 4)), layout(vector, range(3, 4))), "overlaps");
  }

  @Test
  void equalBoxesCountOnce() {
    Layout half = layout(vector, range(0, 4));

    assertCovers(half, half, layout(vector, range(4, 4)));
    assertRefused(() -> check(half, half), "4 of the 8 elements");
  }

  @Test
  void pipelineStagesCoverOnlyTheirOwnEntries() {
    assertCovers(layout(vector, range(0, 8)), layout(stateDict("v", floats(2)), range(0, 2)));
  }

  @Test
  void entriesOfOneFormAreJudgedByTheWritersThatNameThem() {
    Schema both = schema(List.of(floats(8)), ROOT, entry(0, "w", 0), entry(0, "v", 0));
    Layout first = layout(both, range(0, 4));
    Layout restOfW = layout(vector, range(4, 4));

    assertRefused(() -> check(first, restOfW), "entry \"v\"", "gap");
    assertCovers(first, restOfW, layout(stateDict("v", floats(8)), range(4, 4)));
  }

  @Test
  void writersWhoDisagreeOnADtypeAreRefused() {
    Schema integers = stateDict("w", new Form("int32", 4, List.of(8L)));

    assertRefused(
        () -> check(layout(vector, range(0, 4)), layout(integers, range(4, 4))),
        "disagree on entry \"w\"",
        "int32 [8]",
        "float32 [8]");
  }

  @Test
  void nameMayNotBeAValueToOneWriterAndADictToAnother() {
    Schema nested = schema(List.of(floats(8)), ROOT, dict(0, "w"), entry(1, "inner", 0));

    assertRefused(
        () -> check(layout(vector, range(0, 8)), layout(nested, range(0, 8))),
        "entry \"w\" is both a value and a dict");
  }

  @ParameterizedTest(name = "seed {0}")
  @ValueSource(longs = {1, 2, 3, 4})
  void verdictMatchesCountingEachCellOfAGrid(long seed) {
    var random = new Random(seed);
    Schema cube = plain(floats(SIDE, SIDE, SIDE));
    var verdicts = new HashSet<Boolean>();
    for (int round = 0; round < 300; round++) {
      var boxes = new ArrayList<Box>();
      cut(new Box(Collections.nCopies(3, 0L), Collections.nCopies(3, (long) SIDE)), random, boxes);
      disturb(boxes, random);
      Collections.shuffle(boxes, random);
      Layout[] writers = boxes.stream().map(box -> layout(cube, box)).toArray(Layout[]::new);

      boolean tiles = coversEachCellOnce(boxes);
      verdicts.add(tiles);
      Throwable refusal = catchThrowable(() -> check(writers));
      assertThat(refusal == null).as("seed %d: %s gave %s", seed, boxes, refusal).isEqualTo(tiles);
    }
    assertThat(verdicts).containsExactlyInAnyOrder(true, false);
  }

  private static void cut(Box box, Random random, List<Box> parts) {
    int d = random.nextInt(3);
    long size = box.sizes().get(d);
    if (size == 1 || (!parts.isEmpty() && random.nextInt(4) == 0)) {
      parts.add(box);
      return;
    }
    long first = random.nextLong(1, size);
    cut(with(box, d, box.start(d), first), random, parts);
    cut(with(box, d, box.start(d) + first, size - first), random, parts);
  }

  /** Drops, repeats or moves a box, or does nothing. Moving keeps the count of elements right. */
  private static void disturb(List<Box> boxes, Random random) {
    int index = random.nextInt(boxes.size());
    Box box = boxes.get(index);
    int d = random.nextInt(3);
    long size = box.sizes().get(d);
    switch (random.nextInt(4)) {
      case 0 -> boxes.remove(index);
      case 1 -> boxes.add(box);
      case 2 -> boxes.set(index, with(box, d, random.nextLong(SIDE - size + 1), size));
      default -> {}
    }
  }

  private static Box with(Box box, int dimension, long offset, long size) {
    var offsets = new ArrayList<>(box.offsets());
    var sizes = new ArrayList<>(box.sizes());
    offsets.set(dimension, offset);
    sizes.set(dimension, size);
    return new Box(offsets, sizes);
  }

  private static boolean coversEachCellOnce(List<Box> boxes) {
    int[] counts = new int[SIDE * SIDE * SIDE];
    for (Box box : new HashSet<>(boxes)) {
      for (long x = box.start(0); x < box.end(0); x++) {
        for (long y = box.start(1); y < box.end(1); y++) {
          for (long z = box.start(2); z < box.end(2); z++) {
            counts[(int) ((x * SIDE + y) * SIDE + z)]++;
          }
        }
      }
    }
    return Arrays.stream(counts).allMatch(count -> count == 1);
  }
}
