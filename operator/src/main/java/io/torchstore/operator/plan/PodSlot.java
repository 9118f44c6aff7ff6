package io.torchstore.operator.plan;

import com.fasterxml.jackson.databind.JsonNode;
import io.fabric8.kubernetes.api.model.ObjectMeta;
import io.fabric8.kubernetes.api.model.Pod;
import io.fabric8.kubernetes.client.readiness.Readiness;
import io.fabric8.kubernetes.client.utils.Serialization;
import io.torchstore.operator.children.Claims;
import io.torchstore.operator.children.Names;
import io.torchstore.operator.children.Pods;
import io.torchstore.operator.children.Role;
import java.util.Optional;

/**
 * A pod's name, with the pod that the spec wants under it and the one that is there. One may lack.
 */
public record PodSlot(Role role, String name, Optional<Pod> wanted, Optional<Pod> actual) {
  /** An annotation that tells the operator's drains from an admin's, which it never cancels. */
  public static final String DRAINING = "torchstore.io/draining";

  public boolean isSurplus() {
    return wanted.isEmpty();
  }

  public boolean isOutdated() {
    return wanted.isPresent()
        && actual.isPresent()
        && !annotation(wanted, Pods.REVISION).equals(annotation(actual, Pods.REVISION));
  }

  boolean isDue() {
    return isSurplus() || isOutdated();
  }

  boolean isMarkedDraining() {
    return annotation(actual, DRAINING).isPresent();
  }

  public boolean isTerminating() {
    return actual.filter(Pod::isMarkedForDeletion).isPresent();
  }

  public boolean isReady() {
    return actual.filter(Readiness::isPodReady).isPresent();
  }

  public boolean isPending() {
    return isIn("Pending");
  }

  boolean isRunning() {
    return isIn("Running") && !isTerminating() && !keepsCrashing();
  }

  /** As after the kubelet has evicted it, or its node has shut down. */
  boolean hasEnded() {
    return isIn("Failed") || isIn("Succeeded");
  }

  private boolean isIn(String phase) {
    return actual.map(Pod::getStatus).filter(status -> phase.equals(status.getPhase())).isPresent();
  }

  boolean keepsCrashing() {
    return actual.map(Pod::getStatus).stream()
        .flatMap(status -> status.getContainerStatuses().stream())
        .anyMatch(each ->
            each.getName().equals(Pods.CONTAINER)
                && each.getRestartCount() > 0
                && each.getState().getRunning() == null);
  }

  boolean hasClaim() {
    return actual.flatMap(Claims::usedBy).isPresent();
  }

  boolean keepsItsClaim() {
    return hasClaim() && wanted.flatMap(Claims::usedBy).isPresent();
  }

  /** An image that a webhook put in has no other manager, and is left alone. */
  public boolean hasEditedImage() {
    return actual.orElseThrow().getMetadata().getManagedFields().stream()
        .filter(entry -> !Names.OPERATOR.equals(entry.getManager()))
        .map(entry ->
            Serialization.unmarshal(Serialization.asJson(entry.getFieldsV1()), JsonNode.class))
        .anyMatch(fields ->
            fields
                .at("/f:spec/f:containers/k:{\"name\":\"%s\"}".formatted(Pods.CONTAINER))
                .has("f:image"));
  }

  boolean isEdited() {
    ObjectMeta own = wanted.orElseThrow().getMetadata();
    ObjectMeta now = actual.orElseThrow().getMetadata();
    return !now.getLabels().entrySet().containsAll(own.getLabels().entrySet()) || hasEditedImage();
  }

  private static Optional<String> annotation(Optional<Pod> pod, String name) {
    return pod.map(each -> each.getMetadata().getAnnotations().get(name));
  }
}
