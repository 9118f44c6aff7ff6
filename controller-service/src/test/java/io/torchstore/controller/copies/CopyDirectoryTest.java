package io.torchstore.controller.copies;

import static org.assertj.core.api.Assertions.assertThat;

import java.util.HashSet;
import java.util.List;
import java.util.stream.IntStream;
import org.junit.jupiter.api.Test;

class CopyDirectoryTest {
  private static final long PIECE = 1;
  private static final List<String> ORIGIN = List.of("0");

  private final CopyDirectory copies = new CopyDirectory();

  private void add(int volumes, boolean complete) {
    IntStream.rangeClosed(1, volumes).forEach(place -> copies.add(PIECE, "" + place, complete));
  }

  private List<String> sources(int volume) {
    return copies.sources(PIECE, "" + volume, ORIGIN);
  }

  @Test
  void placesFormABinaryTreeAndAreKept() {
    add(7, false);
    copies.add(PIECE, "1", false);

    assertThat(IntStream.rangeClosed(1, 7).mapToObj(place -> sources(place).getFirst()))
        .containsExactly("0", "0", "1", "1", "2", "2", "3");
  }

  @Test
  void otherSourcesAreEarlierPlacesAndCompleteCopiesAndThenTheOrigin() {
    add(6, false);
    copies.add(PIECE, "6", true);

    assertThat(sources(3))
        .startsWith("1")
        .endsWith("0")
        .containsExactlyInAnyOrder("0", "1", "2", "6");
    assertThat(copies.sources(PIECE, "1", List.of())).containsExactly("6");
  }

  @Test
  void readersHearOfAFewCompleteCopiesAndInTimeOfAll() {
    add(10, true);
    copies.add(PIECE, "pulling", false);
    copies.drop(PIECE, "9");
    copies.dropAll("10");

    var heard = new HashSet<String>();
    for (int reader = 0; reader < 200; reader++) {
      heard.addAll(copies.someComplete(PIECE));
      assertThat(copies.someComplete(PIECE)).hasSize(4);
    }
    assertThat(heard).containsExactlyInAnyOrder("1", "2", "3", "4", "5", "6", "7", "8");
  }
}
