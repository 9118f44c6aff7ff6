package io.torchstore.controller.copies;

import static org.assertj.core.api.Assertions.assertThat;

import java.util.HashSet;
import java.util.List;
import java.util.stream.IntStream;
import java.util.stream.Stream;
import org.junit.jupiter.api.Test;

class CopyDirectoryTest {
  private static final long PIECE = 1;
  private static final List<String> ORIGIN = List.of("0");

  private final CopyDirectory copies = new CopyDirectory();
  private long size = 1L << 30;

  private void add(int volumes, boolean complete) {
    IntStream.rangeClosed(1, volumes).forEach(place -> copies.add(PIECE, "" + place, complete));
  }

  private List<String> sources(int volume) {
    return copies.sources(PIECE, size, "" + volume, ORIGIN);
  }

  private List<String> parents(int volumes) {
    return IntStream.rangeClosed(1, volumes).mapToObj(place -> sources(place).getFirst()).toList();
  }

  @Test
  void aLargePieceGoesDownAChainThatClosesOverAGap() {
    add(5, false);
    assertThat(parents(5)).containsExactly("0", "1", "2", "3", "4");
    copies.add(PIECE, "1", false);
    copies.drop(PIECE, "3");
    assertThat(Stream.of(1, 2, 4, 5).map(place -> sources(place).getFirst()))
        .containsExactly("0", "1", "2", "4");
  }

  @Test
  void aSmallOneReachesManyVolumesInFewHops() {
    size = 1 << 20;
    add(127, false);
    List<String> parents = parents(127);
    for (int volume = 1; volume <= 127; volume++) {
      assertThat(Stream.iterate(volume, at -> at > 0, at -> Integer.parseInt(parents.get(at - 1))))
          .hasSizeLessThanOrEqualTo(7);
    }
  }

  @Test
  void otherSourcesAreEarlierPlacesAndCompleteCopiesAndThenTheOrigin() {
    add(6, false);
    var _ = parents(6);
    copies.add(PIECE, "6", true);
    assertThat(sources(3))
        .startsWith("2")
        .endsWith("0")
        .containsExactlyInAnyOrder("0", "1", "2", "6");
    assertThat(copies.sources(PIECE, size, "1", List.of())).containsExactly("6");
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
