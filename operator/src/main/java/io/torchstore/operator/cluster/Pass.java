package io.torchstore.operator.cluster;

import static java.util.Objects.requireNonNull;
import static java.util.Objects.requireNonNullElse;

import io.fabric8.kubernetes.api.model.ListOptionsBuilder;
import io.fabric8.kubernetes.api.model.Node;
import io.fabric8.kubernetes.api.model.PersistentVolumeClaim;
import io.fabric8.kubernetes.api.model.Pod;
import io.fabric8.kubernetes.api.model.Service;
import io.fabric8.kubernetes.api.model.networking.v1.NetworkPolicy;
import io.fabric8.kubernetes.api.model.policy.v1.PodDisruptionBudget;
import io.fabric8.kubernetes.client.KubernetesClientException;
import io.fabric8.kubernetes.client.readiness.Readiness;
import io.torchstore.operator.admin.AdminApi;
import io.torchstore.operator.admin.Report;
import io.torchstore.operator.children.Budgets;
import io.torchstore.operator.children.Claims;
import io.torchstore.operator.children.Images;
import io.torchstore.operator.children.InvalidSpec;
import io.torchstore.operator.children.Names;
import io.torchstore.operator.children.Policy;
import io.torchstore.operator.children.Role;
import io.torchstore.operator.children.Services;
import io.torchstore.operator.plan.Note;
import io.torchstore.operator.plan.Plan;
import io.torchstore.operator.plan.Roster;
import io.torchstore.operator.plan.Seat;
import io.torchstore.operator.resource.Persistence;
import io.torchstore.operator.resource.StoreSpec;
import io.torchstore.operator.resource.StoreStatus;
import io.torchstore.operator.resource.VolumesSpec;
import io.torchstore.operator.status.PodFaults;
import io.torchstore.operator.status.Statuses;
import java.time.Duration;
import java.time.Instant;
import java.util.ArrayList;
import java.util.Comparator;
import java.util.List;
import java.util.Map;
import java.util.Optional;
import org.springframework.core.NestedExceptionUtils;
import org.springframework.web.client.RestClientException;

/** One reconciliation of one store: it observes, plans, acts, and gives the status. */
final class Pass {
  /** A pod that has been on its node for this long should have a container. */
  private static final Duration STUCK = Duration.ofSeconds(30);

  private final Names names;
  private final Images images;
  private final Children children;
  private final Events events;
  private final List<Note> faults = new ArrayList<>();
  private final Instant now = Instant.now();

  Pass(Children children, Images images, Events events) {
    this.names = children.names();
    this.children = children;
    this.images = images;
    this.events = events;
  }

  StoreStatus run(Access access) {
    try {
      checkRestore();
      AdminApi admin = access.grant(children);
      Services.of(names).forEach(service -> children.apply(Service.class, service));
      return tend(admin);
    } catch (Fault fault) {
      return Statuses.of(names, fault.note(), now);
    } catch (InvalidSpec mistake) {
      return Statuses.of(names, new Note("InvalidSpec", requireNonNull(mistake.getMessage())), now);
    }
  }

  private StoreStatus tend(AdminApi admin) {
    List<Node> nodes = nodes();
    Roster roster = observe(children.own(Pod.class), nodes, admin);
    if (Plan.of(roster).takesAway()) {
      faults.clear();
      roster =
          observe(
              children
                  .client()
                  .pods()
                  .inNamespace(names.namespace())
                  .withLabels(names.selector())
                  .list()
                  .getItems(),
              nodes,
              admin);
    }
    Plan plan = Plan.of(roster);
    guard(roster);
    keepClaims(roster);
    var steps = new Steps(children, admin, events);
    plan.steps().forEach(step -> attempt(() -> steps.take(step)));
    roster.seats().forEach(seat -> whyNotRunning(seat).ifPresent(faults::add));
    plan.obstacle().ifPresent(faults::add);
    return Statuses.of(roster, plan, faults, now);
  }

  /** A mistyped id would otherwise give an empty store that looks restored. */
  private void checkRestore() {
    String from = names.store().getSpec().restoreFrom();
    if (from != null
        && children.own(PersistentVolumeClaim.class).isEmpty()
        && children.own(Pod.class).isEmpty()) {
      List<String> left =
          children
              .named(PersistentVolumeClaim.class)
              .map(claim -> claim.getMetadata().getLabels().get(Names.ID))
              .distinct()
              .sorted()
              .toList();
      throw new Fault(
          "NoSuchDisks",
          "No claim of a store of this name has the id %s. The ids that there are: %s."
              .formatted(from, left));
    }
  }

  private List<Node> nodes() {
    VolumesSpec spec = names.store().getSpec().volumes();
    if (!spec.perNode()) {
      return List.of();
    }
    try {
      var fromItsCache = new ListOptionsBuilder().withResourceVersion("0").build();
      return children
          .client()
          .nodes()
          .withLabels(requireNonNullElse(spec.nodeSelector(), Map.of()))
          .list(fromItsCache)
          .getItems()
          .stream()
          .sorted(Comparator.comparing(node -> node.getMetadata().getName()))
          .toList();
    } catch (KubernetesClientException refusal) {
      throw new Fault(
          "CannotListNodes",
          "perNode needs a valid nodeSelector, and the chart's rbac.listNodes: "
              + refusal.getMessage());
    }
  }

  private Roster observe(List<Pod> pods, List<Node> nodes, AdminApi admin) {
    long ready =
        pods.stream()
            .filter(pod ->
                names.controllers().contains(pod.getMetadata().getName())
                    && Readiness.isPodReady(pod)
                    && !pod.isMarkedForDeletion())
            .count();
    Optional<Report> report = Optional.empty();
    if (2 * ready > names.controllers().size()) {
      try {
        report = Optional.of(admin.report());
      } catch (RestClientException failure) {
        // A controller that has only just come or gone may not be in its Service's rules yet.
        if (pods.stream().noneMatch(this::hasJustChanged)) {
          faults.add(
              new Note(
                  "NoAnswer",
                  "The controllers do not answer the operator: "
                      + NestedExceptionUtils.getMostSpecificCause(failure)));
        }
      }
    }
    return Roster.of(names, images, pods, nodes, report);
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

  private void guard(Roster roster) {
    for (PodDisruptionBudget budget : Budgets.of(names, roster.wanted(Role.VOLUME).size())) {
      attempt(() -> children.apply(PodDisruptionBudget.class, budget));
    }
    attempt(() ->
        Policy.of(names)
            .ifPresentOrElse(
                policy -> children.apply(NetworkPolicy.class, policy),
                () -> children.own(NetworkPolicy.class).forEach(children::delete)));
  }

  private void keepClaims(Roster roster) {
    StoreSpec spec = names.store().getSpec();
    for (Seat seat : roster.seats()) {
      Optional<Persistence> disk =
          seat.role() == Role.CONTROLLER
              ? spec.controllerDisks()
              : Optional.ofNullable(spec.volumes().persistence());
      if (disk.isPresent() && !seat.isSurplus()) {
        attempt(() -> keepClaim(names.claimOf(seat.name()), disk.get()));
      }
    }
    for (PersistentVolumeClaim claim : children.own(PersistentVolumeClaim.class)) {
      if (roster.isDoneWith(claim)) {
        attempt(() -> children.delete(claim));
      }
    }
  }

  private void keepClaim(String name, Persistence disk) {
    Optional<PersistentVolumeClaim> existing = children.find(PersistentVolumeClaim.class, name);
    if (existing.isPresent() && Claims.isToBeRemade(existing.get(), disk)) {
      children.delete(existing.get());
    } else {
      children.apply(PersistentVolumeClaim.class, Claims.of(names, name, disk, existing));
    }
  }

  /** A pod that is outdated and does not run is being replaced, so its trouble is over. */
  private Optional<Note> whyNotRunning(Seat seat) {
    if (seat.actual().isEmpty() || seat.isReady() || seat.isTerminating() || seat.isOutdated()) {
      return Optional.empty();
    }
    Pod pod = seat.actual().get();
    boolean isStuck =
        seat.isPending() && pod.getSpec().getNodeName() != null && !isRecent(pod, "PodScheduled");
    return PodFaults.of(pod).or(() -> isStuck ? events.whyStuck(pod) : Optional.empty());
  }

  private void attempt(Runnable work) {
    try {
      work.run();
    } catch (Fault fault) {
      faults.add(fault.note());
    }
  }
}
