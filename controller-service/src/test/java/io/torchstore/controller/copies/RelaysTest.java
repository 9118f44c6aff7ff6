package io.torchstore.controller.copies;

import static org.assertj.core.api.Assertions.assertThat;

import com.google.common.collect.HashMultiset;
import com.google.common.collect.Iterables;
import java.util.Collections;
import java.util.HashSet;
import java.util.List;
import java.util.Set;
import java.util.stream.IntStream;
import java.util.stream.Stream;
import org.junit.jupiter.api.Test;

class RelaysTest {
  private static final long SIZE = 1L << 30;
  private static final int PIECES = 8;

  private final Relays relays = new Relays();
  private final Set<String> away = new HashSet<>();
  private long version;
  private long size = SIZE;

  /** One node holds all the pieces. Returns each one's relays. */
  private List<List<String>> publish() {
    version++;
    List<Relays.Located> pieces =
        IntStream.range(0, PIECES)
            .mapToObj(n -> new Relays.Located(version * PIECES + n, size, List.of("origin")))
            .toList();
    return List.copyOf(
        relays.of("key", version, () -> pieces, id -> !away.contains(id)).relays().values());
  }

  private void quartersAreReadBy(int nodes) {
    for (int node = 0; node < nodes; node++) {
      for (int n = 0; n < PIECES; n++) {
        relays.note("v" + node, version * PIECES + n, size / 4);
      }
    }
  }

  @Test
  void aFewReadersAreServedByTheOrigin() {
    assertThat(publish()).allMatch(List::isEmpty);
    quartersAreReadBy(6);
    assertThat(publish()).allMatch(List::isEmpty);
  }

  @Test
  void manyGetTheSameRelaysEachTimeAndNoneThatIsAway() {
    var _ = publish();
    quartersAreReadBy(64);
    List<List<String>> first = publish();
    assertThat(first).noneMatch(List::isEmpty);
    var duties = HashMultiset.create(Iterables.concat(first));
    assertThat(duties.elementSet())
        .hasSize(64)
        .allMatch(relay -> duties.count(relay) <= duties.size() / 64 + 2);
    quartersAreReadBy(64);
    assertThat(publish()).isEqualTo(first);

    away.add(first.getFirst().getFirst());
    assertThat(publish()).noneMatch(List::isEmpty).allMatch(its -> Collections.disjoint(its, away));
  }

  @Test
  void readersThatHaveGoneAreForgottenAndThoseOfAnotherModelAtOnce() {
    var _ = publish();
    quartersAreReadBy(64);
    assertThat(Stream.generate(this::publish).limit(9).toList().getLast()).allMatch(List::isEmpty);
    quartersAreReadBy(64);
    size = 2 * SIZE;
    assertThat(publish()).allMatch(List::isEmpty);
  }
}
