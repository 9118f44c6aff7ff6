package io.torchstore.cli.probe;

import static org.assertj.core.api.Assertions.assertThat;

import java.util.ArrayList;
import java.util.List;
import java.util.Map;
import java.util.function.Predicate;
import java.util.stream.Collectors;
import org.junit.jupiter.api.Test;

class SlowPathsTest {
  /** By "from to", among four volumes. */
  private static Map<String, String> causes(Predicate<String> isSlow) {
    var paths = new ArrayList<PathResult>();
    for (String from : List.of("a", "b", "c", "d")) {
      for (String to : List.of("a", "b", "c", "d")) {
        if (!from.equals(to)) {
          long speed = isSlow.test(from + " " + to) ? 10 : 90 + paths.size();
          paths.add(new PathResult(end(from), end(to), "tcp", "works", speed, ""));
        }
      }
    }
    return SlowPaths.marked(paths).stream()
        .filter(path -> path.is("slow"))
        .collect(
            Collectors.toMap(
                path -> path.from().volume() + " " + path.to().volume(), PathResult::cause));
  }

  private static PathResult.End end(String volume) {
    return new PathResult.End(volume, "n", null);
  }

  @Test
  void theBlameGoesToWhatTheSlowPathsShare() {
    assertThat(causes(_ -> false)).isEmpty();
    assertThat(causes("a b"::equals))
        .hasSize(1)
        .hasEntrySatisfying("a b", cause -> assertThat(cause).contains("the link between them"));
    Map<String, String> ofANode = causes(pair -> pair.contains("c"));
    assertThat(ofANode).hasSize(6);
    assertThat(ofANode.get("c a")).contains("All that c on n sends");
    assertThat(ofANode.get("a c")).contains("All that c on n receives");
  }
}
