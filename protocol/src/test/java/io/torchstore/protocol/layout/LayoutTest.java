package io.torchstore.protocol.layout;

import static io.torchstore.protocol.layout.Layouts.OBJECT;
import static io.torchstore.protocol.layout.Layouts.ROOT;
import static io.torchstore.protocol.layout.Layouts.assertRefused;
import static io.torchstore.protocol.layout.Layouts.block;
import static io.torchstore.protocol.layout.Layouts.entry;
import static io.torchstore.protocol.layout.Layouts.floats;
import static io.torchstore.protocol.layout.Layouts.layout;
import static io.torchstore.protocol.layout.Layouts.plain;
import static io.torchstore.protocol.layout.Layouts.range;
import static io.torchstore.protocol.layout.Layouts.scalar;
import static io.torchstore.protocol.layout.Layouts.schema;
import static io.torchstore.protocol.layout.Layouts.stateDict;
import static io.torchstore.protocol.layout.Layouts.tied;
import static org.assertj.core.api.Assertions.assertThat;

import io.torchstore.protocol.Limits;
import java.util.BitSet;
import java.util.List;
import org.junit.jupiter.api.Test;
import org.junit.jupiter.params.ParameterizedTest;
import org.junit.jupiter.params.provider.CsvSource;

class LayoutTest {
  /** Two stored matrices and one tied to them, an object, and a vector. */
  private final Layout mixed =
      layout(
          schema(
              List.of(floats(10, 7), OBJECT, floats(16)),
              ROOT,
              entry(0, "bias", 2),
              entry(0, "a", 0),
              entry(0, "config", 1),
              entry(0, "b", 0),
              tied("c", 0, 2)),
          List.of(
              List.of(block(0, 0, 3, 7), block(9, 0, 1, 7)),
              List.of(scalar()),
              List.of(range(0, 16))));

  private static BitSet skipping(int box) {
    var skipped = new BitSet();
    skipped.set(box);
    return skipped;
  }

  @Test
  void boxesAreCountedFormByForm() {
    assertThat(mixed.boxes())
        .containsExactly(
            new Layout.FormBox(0, block(0, 0, 3, 7)),
            new Layout.FormBox(0, block(9, 0, 1, 7)),
            new Layout.FormBox(1, scalar()),
            new Layout.FormBox(2, range(0, 16)));
  }

  @Test
  void eachStoredEntryOfABoxIsPaddedTo64BytesAndObjectsAreNot() {
    assertThat(mixed.size(new BitSet(), 11))
        .isEqualTo(new Layout.Size(2 * 128 + 2 * 64 + 64 + 11, 2 * 84 + 2 * 28 + 64 + 11));
  }

  @Test
  void skippedBoxTakesNoBytes() {
    assertThat(mixed.size(skipping(0), 11))
        .isEqualTo(new Layout.Size(2 * 64 + 64 + 11, 2 * 28 + 64 + 11));
  }

  @Test
  void pieceThatSkipsTheObjectsDoesNotCountThem() {
    assertThat(mixed.size(skipping(2), 11)).isEqualTo(mixed.size(new BitSet(), 0));
  }

  @Test
  void emptyShardTakesNoBytes() {
    assertThat(layout(plain(floats(2, 8))).size(new BitSet(), 0)).isEqualTo(new Layout.Size(0, 0));
  }

  @Test
  void tensorOver2GibKeepsItsSize() {
    Layout layout =
        layout(
            plain(new Form("bfloat16", 2, List.of(248_320L, 5120L))), block(0, 0, 248_320, 5120));

    assertThat(layout.size(new BitSet(), 0).pieceBytes()).isEqualTo(2_542_796_800L);
  }

  @Test
  void entriesThatTogetherPassTheLimitAreRefused() {
    Schema two = schema(List.of(floats(1L << 48)), ROOT, entry(0, "a", 0), entry(0, "b", 0));

    assertThat(layout(two, range(0, 1L << 47)).size(new BitSet(), 0).pieceBytes())
        .isEqualTo(Limits.PIECE_BYTES);
    assertRefused(() -> layout(two, range(0, (1L << 47) + 1)).size(new BitSet(), 0), "1 PiB");
  }

  @Test
  void objectSizeThatOverflowedIsRefused() {
    assertRefused(() -> mixed.size(new BitSet(), -1), "18446744073709551615");
  }

  @ParameterizedTest
  @CsvSource({
    "0, 9",
    "8, 1",
    "-1, 2",
    "0, 0",
    "4, -1",
    "1, 9223372036854775807",
    "9223372036854775807, 1",
    "-9223372036854775808, 1"
  })
  void boxThatIsEmptyOrOutsideItsTensorIsRefused(long offset, long size) {
    assertRefused(
        () -> layout(stateDict("w", floats(8)), range(offset, size)),
        "entry \"w\"",
        "out of bounds");
  }

  @Test
  void boxWithOtherDimensionsThanItsTensorIsRefused() {
    assertRefused(() -> layout(plain(floats(8, 8)), range(0, 8)), "out of bounds");
    assertRefused(() -> layout(plain(floats(8)), new Box(List.of(0L), List.of())), "out of bounds");
  }

  @Test
  void boxGivenTwiceIsRefused() {
    assertRefused(() -> layout(plain(floats(8)), range(0, 4), range(0, 4)), "given twice");
  }

  @Test
  void layoutMustListEveryForm() {
    assertRefused(() -> layout(plain(floats(8)), List.of()), "each form");
  }
}
