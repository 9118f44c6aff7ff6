package io.torchstore.operator.plan;

import static java.util.Objects.requireNonNullElse;

import io.fabric8.kubernetes.api.model.Node;
import io.fabric8.kubernetes.api.model.Taint;
import io.fabric8.kubernetes.api.model.Toleration;
import java.util.List;
import org.jspecify.annotations.Nullable;

/** Whether the scheduler would put a new pod on a node, as far as taints go. */
final class Taints {
  private Taints() {}

  static boolean allow(Node node, @Nullable List<Toleration> tolerations) {
    return node.getSpec().getTaints().stream()
        .filter(taint -> !taint.getEffect().equals("PreferNoSchedule"))
        .allMatch(taint ->
            tolerations != null && tolerations.stream().anyMatch(each -> covers(each, taint)));
  }

  private static boolean covers(Toleration toleration, Taint taint) {
    return matchesIfGiven(toleration.getEffect(), taint.getEffect())
        && matchesIfGiven(toleration.getKey(), taint.getKey())
        && ("Exists".equals(toleration.getOperator())
            || requireNonNullElse(toleration.getValue(), "")
                .equals(requireNonNullElse(taint.getValue(), "")));
  }

  private static boolean matchesIfGiven(@Nullable String given, String actual) {
    return given == null || given.isEmpty() || given.equals(actual);
  }
}
