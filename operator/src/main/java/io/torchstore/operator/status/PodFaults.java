package io.torchstore.operator.status;

import static java.util.Objects.requireNonNullElse;

import io.fabric8.kubernetes.api.model.ContainerStateTerminated;
import io.fabric8.kubernetes.api.model.ContainerStateWaiting;
import io.fabric8.kubernetes.api.model.ContainerStatus;
import io.fabric8.kubernetes.api.model.Pod;
import io.fabric8.kubernetes.api.model.PodStatus;
import io.torchstore.operator.plan.Note;
import java.time.Duration;
import java.time.Instant;
import java.util.Optional;
import java.util.Set;
import java.util.stream.Stream;

/** Why a pod does not run, as far as its own status tells. */
public final class PodFaults {
  private static final Set<String> ON_ITS_WAY = Set.of("ContainerCreating", "PodInitializing");
  private static final Set<String> OF_THE_IMAGE =
      Set.of("ErrImagePull", "ImagePullBackOff", "ErrImageNeverPull", "InvalidImageName");

  private static final Duration OVERDUE = Duration.ofMinutes(1);

  private PodFaults() {}

  public static Optional<Note> of(Pod pod) {
    String name = pod.getMetadata().getName();
    PodStatus status = pod.getStatus();
    return status.getConditions().stream()
        .filter(each -> "Unschedulable".equals(each.getReason()))
        .map(each ->
            new Note(
                "Unschedulable", "%s cannot be scheduled: %s".formatted(name, each.getMessage())))
        .findFirst()
        .or(() ->
            Stream.concat(
                    status.getInitContainerStatuses().stream(),
                    status.getContainerStatuses().stream())
                .flatMap(container -> of(name, container).stream())
                .findFirst());
  }

  /** Its deletion's time includes the grace period, at whose end a kubelet that runs kills it. */
  public static Optional<Note> ofOneThatStays(Pod pod, Instant now) {
    String node = pod.getSpec().getNodeName();
    Instant due = Instant.parse(pod.getMetadata().getDeletionTimestamp());
    if (node == null || !pod.getFinalizers().isEmpty() || due.plus(OVERDUE).isAfter(now)) {
      return Optional.empty();
    }
    return Optional.of(
        new Note(
            "NodeLost",
            "%s cannot be replaced, since node %s does not end it. Once that node is surely off: kubectl taint node %s node.kubernetes.io/out-of-service=nodeshutdown:NoExecute"
                .formatted(pod.getMetadata().getName(), node, node)));
  }

  private static Optional<Note> of(String pod, ContainerStatus container) {
    ContainerStateWaiting waiting = container.getState().getWaiting();
    String reason = waiting == null ? "" : requireNonNullElse(waiting.getReason(), "");
    if (OF_THE_IMAGE.contains(reason)) {
      // The message names it. The status's own field may still have the image that ran before.
      return Optional.of(
          new Note("BadImage", "%s cannot get its image: %s".formatted(pod, waiting.getMessage())));
    }
    ContainerStateTerminated end =
        container.getState().getTerminated() != null
            ? container.getState().getTerminated()
            : container.getLastState().getTerminated();
    if (end != null && end.getExitCode() != 0 && !container.getReady()) {
      String lastWords =
          requireNonNullElse(end.getMessage(), "").strip().lines().reduce("", (_, line) -> line);
      return Optional.of(
          new Note(
              "Crashing",
              "%s ended with status %d (%s). %s"
                  .formatted(pod, end.getExitCode(), end.getReason(), lastWords)
                  .strip()));
    }
    return reason.isEmpty() || ON_ITS_WAY.contains(reason)
        ? Optional.empty()
        : Optional.of(
            new Note(
                "CannotStart",
                "%s cannot start (%s): %s".formatted(pod, reason, waiting.getMessage())));
  }
}
