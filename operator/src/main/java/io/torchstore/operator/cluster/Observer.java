package io.torchstore.operator.cluster;

import static java.util.Objects.requireNonNullElse;

import io.fabric8.kubernetes.api.model.ListOptionsBuilder;
import io.fabric8.kubernetes.api.model.Node;
import io.fabric8.kubernetes.api.model.Pod;
import io.fabric8.kubernetes.client.KubernetesClientException;
import io.fabric8.kubernetes.client.readiness.Readiness;
import io.torchstore.operator.admin.AdminApi;
import io.torchstore.operator.admin.Report;
import io.torchstore.operator.children.Images;
import io.torchstore.operator.children.Names;
import io.torchstore.operator.plan.Note;
import io.torchstore.operator.plan.PodInventory;
import io.torchstore.operator.plan.PodSlot;
import io.torchstore.operator.resource.GpuSpec;
import io.torchstore.operator.resource.VolumesSpec;
import io.torchstore.operator.status.PodFaults;
import java.time.Duration;
import java.time.Instant;
import java.util.Comparator;
import java.util.List;
import java.util.Map;
import java.util.Optional;
import java.util.Set;
import java.util.stream.Collectors;
import org.springframework.core.NestedExceptionUtils;
import org.springframework.web.client.RestClientException;

/** Looks at a store's pods and nodes, and asks the store about them. It writes nothing. */
record Observer(Children children, Images images, Events events, Instant now) {
  /** A pod that has been on its node for this long should have a container. */
  private static final Duration STUCK = Duration.ofSeconds(30);

  /** {@code silence} says why controllers that should answer did not. */
  record Seen(PodInventory inventory, Optional<Note> silence) {}

  Seen fromTheCache(AdminApi admin) {
    return observe(children.own(Pod.class), admin);
  }

  Seen afresh(AdminApi admin) {
    Names names = children.names();
    return observe(
        children
            .client()
            .pods()
            .inNamespace(names.namespace())
            .withLabels(names.selector())
            .list()
            .getItems(),
        admin);
  }

  /** A pod that is outdated and does not run is being replaced, so its trouble is over. */
  Optional<Note> whyNotRunning(PodSlot slot) {
    if (slot.isTerminating()) {
      return PodFaults.ofOneThatStays(slot.actual().orElseThrow(), now);
    }
    if (slot.actual().isEmpty() || slot.isReady() || slot.isOutdated()) {
      return Optional.empty();
    }
    Pod pod = slot.actual().get();
    boolean isStuck =
        slot.isPending() && pod.getSpec().getNodeName() != null && !isRecent(pod, "PodScheduled");
    return PodFaults.of(pod).or(() -> isStuck ? events.whyStuck(pod) : Optional.empty());
  }

  /** By the label of NVIDIA's feature discovery. None if that does not matter, or is not shown. */
  Set<String> nodesThatShareNoGpu() {
    GpuSpec gpu = children.names().store().getSpec().volumes().gpu();
    try {
      return gpu == null || gpu.mode() != GpuSpec.Mode.EXCLUSIVE
          ? Set.of()
          : nodesWith(Map.of("nvidia.com/gpu.sharing-strategy", "none")).stream()
              .map(node -> node.getMetadata().getName())
              .collect(Collectors.toSet());
    } catch (KubernetesClientException _) {
      return Set.of();
    }
  }

  private List<Node> nodesWith(Map<String, String> labels) {
    var fromItsCache = new ListOptionsBuilder().withResourceVersion("0").build();
    return children.client().nodes().withLabels(labels).list(fromItsCache).getItems();
  }

  private List<Node> nodes() {
    VolumesSpec spec = children.names().store().getSpec().volumes();
    if (!spec.perNode()) {
      return List.of();
    }
    try {
      return nodesWith(requireNonNullElse(spec.nodeSelector(), Map.of())).stream()
          .sorted(Comparator.comparing(node -> node.getMetadata().getName()))
          .toList();
    } catch (KubernetesClientException refusal) {
      throw new Fault(
          "CannotListNodes",
          "perNode needs a valid nodeSelector, and the chart's rbac.listNodes: "
              + refusal.getMessage());
    }
  }

  private Seen observe(List<Pod> pods, AdminApi admin) {
    Names names = children.names();
    // The group may have changed since the status was written.
    List<String> members = names.controllers();
    int fewest = Math.min(names.members(), names.store().getSpec().controller().replicas());
    long ready =
        pods.stream()
            .filter(pod ->
                members.contains(pod.getMetadata().getName())
                    && Readiness.isPodReady(pod)
                    && !pod.isMarkedForDeletion())
            .count();
    Optional<Report> report = Optional.empty();
    Optional<Note> silence = Optional.empty();
    if (2 * ready > fewest) {
      try {
        report = Optional.of(admin.report());
      } catch (RestClientException failure) {
        // A controller that has only just come or gone may not be in its Service's rules yet.
        if (pods.stream().noneMatch(this::hasJustChanged)) {
          silence =
              Optional.of(
                  new Note(
                      "NoAnswer",
                      "The controllers do not answer the operator: "
                          + NestedExceptionUtils.getMostSpecificCause(failure)));
        }
      }
    }
    return new Seen(PodInventory.of(names, images, pods, nodes(), report), silence);
  }

  private boolean hasJustChanged(Pod pod) {
    return pod.isMarkedForDeletion() || isRecent(pod, "Ready");
  }

  private boolean isRecent(Pod pod, String condition) {
    return pod.getStatus().getConditions().stream()
        .anyMatch(each ->
            each.getType().equals(condition)
                && Instant.parse(each.getLastTransitionTime()).plus(STUCK).isAfter(now));
  }
}
