package io.torchstore.operator.plan;

import io.torchstore.operator.admin.Report;
import io.torchstore.operator.children.Role;
import io.torchstore.operator.plan.Step.Action;
import io.torchstore.operator.resource.StoreSpec;
import java.util.ArrayList;
import java.util.Comparator;
import java.util.List;
import java.util.Optional;
import java.util.Set;
import java.util.stream.Collectors;

/**
 * What to do next to bring a store's pods to its spec. Pods that hold nothing are dealt with at
 * once. One that serves is taken away only while all the others are up: surplus volumes first, then
 * outdated ones, then the followers, and last the leader. A change of the group's size goes before
 * those.
 *
 * @param activity empty once the pods are as the spec says
 * @param obstacle why the activity cannot go on
 */
public record RolloutPlan(List<Step> steps, Optional<Note> activity, Optional<Note> obstacle) {
  private static final Note WOULD_LOSE_DISKS =
      new Note(
          "WouldLoseData",
          "Without persistence the store's claims would be deleted. Put it back, or set diskPolicy to Delete to go on in memory.");

  public static RolloutPlan of(PodInventory inventory) {
    List<Step> upkeep =
        inventory.slots().stream()
            .flatMap(
                slot -> upkeepOf(inventory, slot).map(action -> new Step(action, slot)).stream())
            .toList();
    int size = inventory.names().store().getSpec().controller().replicas();
    // Those that leave need not be up.
    if (inventory.report().isPresent() && inventory.groupSize() > size && upkeep.isEmpty()) {
      return resize(inventory, size);
    }
    List<PodSlot> awaited =
        inventory.slots().stream()
            .filter(slot -> !inventory.isOutside(slot) || !slot.isRunning() || slot.isSurplus())
            .filter(slot ->
                slot.isSurplus() ? !slot.isReady() || slot.isTerminating() : !inventory.isUp(slot))
            .toList();
    if (!awaited.isEmpty() || !upkeep.isEmpty()) {
      boolean isHeld =
          awaited.stream().anyMatch(slot -> !slot.isReady() && wouldGiveUpData(inventory, slot));
      return new RolloutPlan(
          upkeep,
          waiting(inventory, awaited),
          isHeld ? Optional.of(WOULD_LOSE_DISKS) : heldUp(inventory, awaited));
    }
    if (wouldGiveUpDisks(inventory)) {
      return new RolloutPlan(
          List.of(), Optional.of(WOULD_LOSE_DISKS), Optional.of(WOULD_LOSE_DISKS));
    }
    // Each member must know the new ones' addresses.
    if (inventory.groupSize() < size) {
      return nextController(inventory).orElseGet(() -> resize(inventory, size));
    }
    if (inventory.names().controllers().size() > size) {
      return new RolloutPlan(List.of(), resizing(size), Optional.empty());
    }
    List<PodSlot> volumes = inventory.all(Role.VOLUME);
    List<PodSlot> surplus = volumes.stream().filter(PodSlot::isSurplus).toList();
    // The controllers' replication may need volumes that the spec no longer has.
    long staying =
        volumes.stream().filter(slot -> !slot.isSurplus() && !inventory.isSpare(slot)).count();
    boolean tooFewWouldStay = staying < inventory.report().orElseThrow().store().replication();
    Optional<RolloutPlan> controller = nextController(inventory);
    if (tooFewWouldStay && controller.isPresent()) {
      return controller.get();
    }
    if (!surplus.isEmpty()) {
      return drain(inventory, surplus, "ScalingIn");
    }
    return volumes.stream()
        .filter(slot -> slot.isOutdated() && !inventory.isSpare(slot))
        .max(Comparator.comparing(PodSlot::isMarkedDraining))
        .map(slot -> drain(inventory, List.of(slot), "Upgrading"))
        .or(() -> controller)
        .orElse(new RolloutPlan(List.of(), Optional.empty(), Optional.empty()));
  }

  private static RolloutPlan resize(PodInventory inventory, int size) {
    var step = new Step(Action.RESIZE, inventory.all(Role.CONTROLLER).get(size - 1));
    return new RolloutPlan(List.of(step), resizing(size), Optional.empty());
  }

  private static Optional<Note> resizing(int size) {
    return Optional.of(
        new Note("Resizing", "Changing the group to %d controller(s).".formatted(size)));
  }

  private static boolean wouldGiveUpDisks(PodInventory inventory) {
    return !inventory.report().orElseThrow().isEmpty()
        && inventory.slots().stream().anyMatch(slot -> wouldGiveUpItsClaim(inventory, slot));
  }

  private static boolean wouldGiveUpItsClaim(PodInventory inventory, PodSlot slot) {
    return inventory.names().store().getSpec().diskPolicy() == StoreSpec.DiskPolicy.RETAIN
        && !slot.isSurplus()
        && slot.hasClaim()
        && !slot.keepsItsClaim();
  }

  /** For a pod that is down, and so cannot hand over what only its claim may have. */
  private static boolean wouldGiveUpData(PodInventory inventory, PodSlot slot) {
    return wouldGiveUpItsClaim(inventory, slot)
        && (inventory.report().isEmpty()
            ? inventory.hasFormed()
            : inventory.volumeAt(slot).filter(volume -> volume.pieces() > 0).isPresent());
  }

  private static Optional<Action> upkeepOf(PodInventory inventory, PodSlot slot) {
    if (slot.actual().isEmpty()) {
      return Optional.of(Action.CREATE);
    }
    if (slot.isTerminating()) {
      return Optional.empty();
    }
    if (slot.role() == Role.CONTROLLER && slot.isSurplus()) {
      boolean isNeeded =
          inventory.report().isEmpty() ? inventory.hasFormed() : !inventory.isOutside(slot);
      return isNeeded ? Optional.empty() : Optional.of(Action.REMOVE);
    }
    if (!slot.isReady() && wouldGiveUpData(inventory, slot)) {
      return Optional.empty();
    }
    if (slot.hasEnded() || (slot.isDue() && !slot.isReady() && isExpendable(inventory, slot))) {
      return Optional.of(Action.REMOVE);
    }
    boolean stays = !slot.isDue() || (inventory.isSpare(slot) && !slot.isSurplus());
    if (stays && slot.isMarkedDraining() && inventory.volumeAt(slot).isPresent()) {
      return Optional.of(Action.UNDRAIN);
    }
    return !slot.isDue() && slot.isEdited() ? Optional.of(Action.RESTORE) : Optional.empty();
  }

  /**
   * Whether a pod that is not ready can go. A volume is ready from the moment that it has joined.
   */
  private static boolean isExpendable(PodInventory inventory, PodSlot slot) {
    if (slot.role() == Role.VOLUME) {
      return !slot.isSurplus()
          || !slot.hasClaim()
          || inventory.volumeAt(slot).filter(volume -> volume.pieces() > 0).isEmpty();
    }
    List<PodSlot> others =
        inventory.members().stream().filter(other -> !other.name().equals(slot.name())).toList();
    return slot.isPending()
        || inventory.isOutside(slot)
        || slot.keepsCrashing()
        || slot.keepsItsClaim()
        || !inventory.hasFormed()
        || (!others.isEmpty() && others.stream().allMatch(inventory::isUp));
  }

  private static Optional<Note> waiting(PodInventory inventory, List<PodSlot> awaited) {
    boolean upgrading = inventory.slots().stream().anyMatch(PodSlot::isOutdated);
    if (awaited.isEmpty()
        && inventory.slots().stream().noneMatch(slot -> slot.isDue() || slot.isMarkedDraining())) {
      return Optional.empty();
    }
    // While the store is silent no pod counts as up, and those that are not ready are the cause.
    List<PodSlot> unready =
        awaited.stream().filter(slot -> !slot.isReady() || slot.isTerminating()).toList();
    List<PodSlot> named = unready.isEmpty() ? awaited : unready;
    return Optional.of(
        new Note(
            upgrading ? "Upgrading" : inventory.hasFormed() ? "WaitingForPods" : "Starting",
            named.isEmpty()
                ? "Putting pods back in service."
                : "Waiting for %s.".formatted(listed(named))));
  }

  private static RolloutPlan drain(PodInventory inventory, List<PodSlot> leaving, String reason) {
    var steps = new ArrayList<Step>();
    for (PodSlot slot : leaving) {
      switch (inventory.volumeAt(slot).map(Report.Volume::state).orElse("DRAINED")) {
        case "UP" -> steps.add(new Step(Action.DRAIN, slot));
        case "DRAINED" -> steps.add(new Step(Action.REMOVE, slot));
        default -> {}
      }
    }
    return new RolloutPlan(
        steps,
        Optional.of(new Note(reason, "Draining %s.".formatted(listed(leaving)))),
        heldUp(inventory, leaving));
  }

  private static Optional<Note> heldUp(PodInventory inventory, List<PodSlot> slots) {
    return slots.stream()
        .flatMap(slot -> inventory.volumeAt(slot).stream())
        .filter(volume -> volume.is("DRAINING") && volume.obstacle() != null)
        .map(volume ->
            new Note(
                "DrainBlocked",
                "%s cannot be drained: %s".formatted(volume.id(), volume.obstacle())))
        .findFirst();
  }

  private static Optional<RolloutPlan> nextController(PodInventory inventory) {
    return inventory.all(Role.CONTROLLER).stream()
        .filter(PodSlot::isOutdated)
        .min(Comparator.comparing(inventory::leads))
        .map(slot -> replace(inventory, slot));
  }

  private static RolloutPlan replace(PodInventory inventory, PodSlot controller) {
    var activity = Optional.of(new Note("Upgrading", "Replacing %s.".formatted(controller.name())));
    if (inventory.groupSize() > 1
        || controller.keepsItsClaim()
        || inventory.report().orElseThrow().isEmpty()) {
      return new RolloutPlan(
          List.of(new Step(Action.REMOVE, controller)), activity, Optional.empty());
    }
    String message =
        "%s has the only catalog, and replacing it would empty the store. Delete that pod to go on."
            .formatted(controller.name());
    return new RolloutPlan(List.of(), activity, Optional.of(new Note("WouldLoseData", message)));
  }

  private static String listed(List<PodSlot> slots) {
    String first = slots.stream().limit(3).map(PodSlot::name).collect(Collectors.joining(", "));
    return slots.size() > 3 ? "%s and %d more".formatted(first, slots.size() - 3) : first;
  }

  /** Such steps must not rest on a cache, which may not have seen the step before them. */
  public boolean takesAway() {
    return steps.stream()
        .anyMatch(
            step -> Set.of(Action.DRAIN, Action.REMOVE, Action.RESIZE).contains(step.action()));
  }
}
