package io.torchstore.client;

import static io.torchstore.client.Checks.quoted;

import io.torchstore.client.Holdings.Held;
import io.torchstore.protocol.layout.Form;
import java.util.Comparator;
import java.util.List;
import java.util.Map;
import java.util.Set;
import java.util.stream.Collectors;

/** Refuses a destination whose names do not go with a version's, and says how they differ. */
final class Naming {
  private static final int NAMES_SHOWN = 5;

  private Naming() {}

  /** A name that is not stored passes if its tensor also has one that is. */
  static void check(Map<String, Form> stored, Map<String, Held> wanted, boolean subset) {
    List<String> unknown = unfilled(stored, wanted);
    List<String> others =
        stored.entrySet().stream()
            .filter(each -> !each.getValue().isObject() && !wanted.containsKey(each.getKey()))
            .map(Map.Entry::getKey)
            .toList();
    if (!unknown.isEmpty() || !(subset || others.isEmpty())) {
      throw TorchStoreException.invalid(
          "the names differ:"
              + listed("the version lacks", unknown)
              + listed("the destination lacks", subset ? List.of() : others)
              + (unknown.isEmpty()
                  ? " withSubset() loads only the destination's names."
                  : prefix(unknown.getFirst(), others)));
    }
  }

  private static List<String> unfilled(Map<String, Form> stored, Map<String, Held> wanted) {
    if (stored.keySet().containsAll(wanted.keySet())) {
      return List.of();
    }
    Set<Held> filled =
        wanted.entrySet().stream()
            .filter(each -> stored.containsKey(each.getKey()) && !each.getValue().parts().isEmpty())
            .map(Map.Entry::getValue)
            .collect(Collectors.toSet());
    return wanted.entrySet().stream()
        .filter(each -> !stored.containsKey(each.getKey()) && !filled.contains(each.getValue()))
        .map(Map.Entry::getKey)
        .toList();
  }

  private static String prefix(String ours, List<String> others) {
    return others.stream()
        .filter(theirs -> ours.endsWith("." + theirs) || theirs.endsWith("." + ours))
        .map(theirs ->
            (ours.length() > theirs.length() ? ours : theirs)
                .substring(0, Math.abs(ours.length() - theirs.length())))
        .min(Comparator.comparingInt(String::length))
        .map(prefix -> " They differ by the prefix %s.".formatted(quoted(prefix)))
        .orElse("");
  }

  private static String listed(String who, List<String> names) {
    String shown =
        names.stream().limit(NAMES_SHOWN).map(Checks::quoted).collect(Collectors.joining(", "));
    int more = names.size() - NAMES_SHOWN;
    return names.isEmpty()
        ? ""
        : " %s %s%s.".formatted(who, shown, more > 0 ? " and %d more".formatted(more) : "");
  }
}
