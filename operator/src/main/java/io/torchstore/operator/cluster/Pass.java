package io.torchstore.operator.cluster;

import static java.util.Objects.requireNonNull;

import io.fabric8.kubernetes.api.model.PersistentVolumeClaim;
import io.fabric8.kubernetes.api.model.Pod;
import io.fabric8.kubernetes.api.model.Service;
import io.fabric8.kubernetes.api.model.networking.v1.NetworkPolicy;
import io.fabric8.kubernetes.api.model.policy.v1.PodDisruptionBudget;
import io.torchstore.operator.admin.AdminApi;
import io.torchstore.operator.children.Budgets;
import io.torchstore.operator.children.Claims;
import io.torchstore.operator.children.Images;
import io.torchstore.operator.children.InvalidSpec;
import io.torchstore.operator.children.Names;
import io.torchstore.operator.children.Policy;
import io.torchstore.operator.children.Role;
import io.torchstore.operator.children.Services;
import io.torchstore.operator.plan.Note;
import io.torchstore.operator.plan.PodInventory;
import io.torchstore.operator.plan.PodSlot;
import io.torchstore.operator.plan.RolloutPlan;
import io.torchstore.operator.resource.Persistence;
import io.torchstore.operator.resource.StoreSpec;
import io.torchstore.operator.resource.StoreStatus;
import io.torchstore.operator.status.Statuses;
import java.time.Instant;
import java.util.ArrayList;
import java.util.HashMap;
import java.util.List;
import java.util.Optional;

/** One reconciliation of one store: it observes, plans, acts, and gives the status. */
final class Pass {
  private final Names names;
  private final Observer observer;
  private final Children children;
  private final Events events;
  private final List<Note> faults = new ArrayList<>();
  private final Instant now = Instant.now();

  Pass(Children children, Images images, Events events) {
    this.names = children.names();
    this.children = children;
    this.observer = new Observer(children, images, events, now);
    this.events = events;
  }

  StoreStatus run(Access access) {
    try {
      checkRestore();
      AdminApi admin = access.grant(children);
      keepServices();
      return tend(admin);
    } catch (Fault fault) {
      return Statuses.of(names, fault.note(), now);
    } catch (InvalidSpec mistake) {
      return Statuses.of(names, new Note("InvalidSpec", requireNonNull(mistake.getMessage())), now);
    }
  }

  private StoreStatus tend(AdminApi admin) {
    Observer.Seen seen = observer.fromTheCache(admin);
    RolloutPlan plan = RolloutPlan.of(seen.inventory());
    if (plan.takesAway()) {
      seen = observer.afresh(admin);
      plan = RolloutPlan.of(seen.inventory());
    }
    PodInventory inventory = seen.inventory();
    seen.silence().ifPresent(faults::add);
    guard(inventory);
    keepClaims(inventory);
    var steps = new Steps(children, admin, events);
    plan.steps().forEach(step -> attempt(() -> steps.take(step)));
    inventory.slots().forEach(slot -> observer.whyNotRunning(slot).ifPresent(faults::add));
    plan.obstacle().ifPresent(faults::add);
    return Statuses.of(inventory, plan, faults, observer.nodesThatShareNoGpu(), now);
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

  private void keepServices() {
    var surplus = new HashMap<String, Service>();
    children.own(Service.class).forEach(each -> surplus.put(each.getMetadata().getName(), each));
    for (Service service : Services.of(names)) {
      children.apply(Service.class, service);
      surplus.remove(service.getMetadata().getName());
    }
    surplus.values().stream()
        .filter(Services::isOfAController)
        .forEach(each -> attempt(() -> children.delete(each)));
  }

  private void guard(PodInventory inventory) {
    for (PodDisruptionBudget budget : Budgets.of(names, inventory.wanted(Role.VOLUME).size())) {
      attempt(() -> children.apply(PodDisruptionBudget.class, budget));
    }
    attempt(() ->
        Policy.of(names)
            .ifPresentOrElse(
                policy -> children.apply(NetworkPolicy.class, policy),
                () -> children.own(NetworkPolicy.class).forEach(children::delete)));
  }

  private void keepClaims(PodInventory inventory) {
    StoreSpec spec = names.store().getSpec();
    for (PodSlot slot : inventory.slots()) {
      Optional<Persistence> disk =
          slot.role() == Role.CONTROLLER
              ? spec.controllerDisks()
              : Optional.ofNullable(spec.volumes().persistence());
      if (disk.isPresent() && !slot.isSurplus()) {
        attempt(() -> keepClaim(names.claimOf(slot.name()), disk.get()));
      }
    }
    for (PersistentVolumeClaim claim : children.own(PersistentVolumeClaim.class)) {
      if (inventory.isDoneWith(claim)) {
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

  private void attempt(Runnable work) {
    try {
      work.run();
    } catch (Fault fault) {
      faults.add(fault.note());
    }
  }
}
