package io.torchstore.operator.plan;

import io.torchstore.operator.admin.Report;
import io.torchstore.operator.children.Role;
import io.torchstore.operator.plan.Step.Action;
import io.torchstore.operator.resource.StoreSpec;
import java.util.ArrayList;
import java.util.Comparator;
import java.util.List;
import java.util.Optional;
import java.util.stream.Collectors;

/**
 * What to do next to bring a store's pods to its spec. Pods that hold nothing are dealt with at
 * once. One that serves is taken away only while all the others are up: surplus volumes first, then
 * outdated ones, then the followers, and last the leader.
 *
 * @param activity empty once the pods are as the spec says
 * @param obstacle why the activity cannot go on
 */
public record Plan(List<Step> steps, Optional<Note> activity, Optional<Note> obstacle) {
  private static final Note WOULD_LOSE_DISKS =
      new Note(
          "WouldLoseData",
          "Without persistence the store's claims would be deleted. Put it back, or set diskPolicy to Delete to go on in memory.");

  public static Plan of(Roster roster) {
    List<Step> upkeep =
        roster.seats().stream()
            .flatMap(seat -> upkeepOf(roster, seat).map(action -> new Step(action, seat)).stream())
            .toList();
    List<Seat> awaited =
        roster.seats().stream()
            .filter(seat ->
                seat.isSurplus() ? !seat.isReady() || seat.isTerminating() : !roster.isUp(seat))
            .toList();
    if (!awaited.isEmpty() || !upkeep.isEmpty()) {
      boolean isHeld =
          awaited.stream().anyMatch(seat -> !seat.isReady() && wouldGiveUpData(roster, seat));
      return new Plan(
          upkeep,
          waiting(roster, awaited),
          isHeld ? Optional.of(WOULD_LOSE_DISKS) : heldUp(roster, awaited));
    }
    if (wouldGiveUpDisks(roster)) {
      return new Plan(List.of(), Optional.of(WOULD_LOSE_DISKS), Optional.of(WOULD_LOSE_DISKS));
    }
    List<Seat> volumes = roster.all(Role.VOLUME);
    List<Seat> surplus = volumes.stream().filter(Seat::isSurplus).toList();
    // The controllers' replication may need volumes that the spec no longer has.
    long staying =
        volumes.stream().filter(seat -> !seat.isSurplus() && !roster.isSpare(seat)).count();
    boolean tooFewWouldStay = staying < roster.report().orElseThrow().store().replication();
    Optional<Plan> controller = nextController(roster);
    if (tooFewWouldStay && controller.isPresent()) {
      return controller.get();
    }
    if (!surplus.isEmpty()) {
      return drain(roster, surplus, "ScalingIn");
    }
    return volumes.stream()
        .filter(seat -> seat.isOutdated() && !roster.isSpare(seat))
        .max(Comparator.comparing(Seat::isMarkedDraining))
        .map(seat -> drain(roster, List.of(seat), "Upgrading"))
        .or(() -> controller)
        .orElse(new Plan(List.of(), Optional.empty(), Optional.empty()));
  }

  private static boolean wouldGiveUpDisks(Roster roster) {
    return !roster.report().orElseThrow().isEmpty()
        && roster.seats().stream().anyMatch(seat -> wouldGiveUpItsClaim(roster, seat));
  }

  private static boolean wouldGiveUpItsClaim(Roster roster, Seat seat) {
    return roster.names().store().getSpec().diskPolicy() == StoreSpec.DiskPolicy.RETAIN
        && !seat.isSurplus()
        && seat.hasClaim()
        && !seat.keepsItsClaim();
  }

  /** For a pod that is down, and so cannot hand over what only its claim may have. */
  private static boolean wouldGiveUpData(Roster roster, Seat seat) {
    return wouldGiveUpItsClaim(roster, seat)
        && (roster.report().isEmpty()
            ? roster.hasFormed()
            : roster.volumeAt(seat).filter(volume -> volume.pieces() > 0).isPresent());
  }

  private static Optional<Action> upkeepOf(Roster roster, Seat seat) {
    if (seat.actual().isEmpty()) {
      return Optional.of(Action.CREATE);
    }
    if (seat.isTerminating()) {
      return Optional.empty();
    }
    if (!seat.isReady() && wouldGiveUpData(roster, seat)) {
      return Optional.empty();
    }
    if (seat.hasEnded() || (seat.isDue() && !seat.isReady() && isExpendable(roster, seat))) {
      return Optional.of(Action.REMOVE);
    }
    boolean stays = !seat.isDue() || (roster.isSpare(seat) && !seat.isSurplus());
    if (stays && seat.isMarkedDraining() && roster.volumeAt(seat).isPresent()) {
      return Optional.of(Action.UNDRAIN);
    }
    return !seat.isDue() && seat.isEdited() ? Optional.of(Action.RESTORE) : Optional.empty();
  }

  /**
   * Whether a pod that is not ready can go. A volume is ready from the moment that it has joined.
   */
  private static boolean isExpendable(Roster roster, Seat seat) {
    if (seat.role() == Role.VOLUME) {
      return !seat.isSurplus()
          || !seat.hasClaim()
          || roster.volumeAt(seat).filter(volume -> volume.pieces() > 0).isEmpty();
    }
    List<Seat> others =
        roster.all(Role.CONTROLLER).stream()
            .filter(other -> !other.name().equals(seat.name()))
            .toList();
    return seat.isPending()
        || seat.keepsCrashing()
        || seat.keepsItsClaim()
        || !roster.hasFormed()
        || (!others.isEmpty() && others.stream().allMatch(roster::isUp));
  }

  private static Optional<Note> waiting(Roster roster, List<Seat> awaited) {
    boolean upgrading = roster.seats().stream().anyMatch(Seat::isOutdated);
    if (awaited.isEmpty()
        && roster.seats().stream().noneMatch(seat -> seat.isDue() || seat.isMarkedDraining())) {
      return Optional.empty();
    }
    // While the store is silent no pod counts as up, and those that are not ready are the cause.
    List<Seat> unready =
        awaited.stream().filter(seat -> !seat.isReady() || seat.isTerminating()).toList();
    List<Seat> named = unready.isEmpty() ? awaited : unready;
    return Optional.of(
        new Note(
            upgrading ? "Upgrading" : roster.hasFormed() ? "WaitingForPods" : "Starting",
            named.isEmpty()
                ? "Putting pods back in service."
                : "Waiting for %s.".formatted(listed(named))));
  }

  private static Plan drain(Roster roster, List<Seat> leaving, String reason) {
    var steps = new ArrayList<Step>();
    for (Seat seat : leaving) {
      switch (roster.volumeAt(seat).map(Report.Volume::state).orElse("DRAINED")) {
        case "UP" -> steps.add(new Step(Action.DRAIN, seat));
        case "DRAINED" -> steps.add(new Step(Action.REMOVE, seat));
        default -> {}
      }
    }
    return new Plan(
        steps,
        Optional.of(new Note(reason, "Draining %s.".formatted(listed(leaving)))),
        heldUp(roster, leaving));
  }

  private static Optional<Note> heldUp(Roster roster, List<Seat> seats) {
    return seats.stream()
        .flatMap(seat -> roster.volumeAt(seat).stream())
        .filter(volume -> volume.is("DRAINING") && volume.obstacle() != null)
        .map(volume ->
            new Note(
                "DrainBlocked",
                "%s cannot be drained: %s".formatted(volume.id(), volume.obstacle())))
        .findFirst();
  }

  private static Optional<Plan> nextController(Roster roster) {
    return roster.all(Role.CONTROLLER).stream()
        .filter(Seat::isOutdated)
        .min(Comparator.comparing(roster::leads))
        .map(seat -> replace(roster, seat));
  }

  private static Plan replace(Roster roster, Seat controller) {
    var activity = Optional.of(new Note("Upgrading", "Replacing %s.".formatted(controller.name())));
    if (roster.all(Role.CONTROLLER).size() > 1
        || controller.keepsItsClaim()
        || roster.report().orElseThrow().isEmpty()) {
      return new Plan(List.of(new Step(Action.REMOVE, controller)), activity, Optional.empty());
    }
    String message =
        "%s has the only catalog, and replacing it would empty the store. Delete that pod to go on."
            .formatted(controller.name());
    return new Plan(List.of(), activity, Optional.of(new Note("WouldLoseData", message)));
  }

  private static String listed(List<Seat> seats) {
    String first = seats.stream().limit(3).map(Seat::name).collect(Collectors.joining(", "));
    return seats.size() > 3 ? "%s and %d more".formatted(first, seats.size() - 3) : first;
  }

  /** Such steps must not rest on a cache, which may not have seen the step before them. */
  public boolean takesAway() {
    return steps.stream()
        .anyMatch(step -> step.action() == Action.DRAIN || step.action() == Action.REMOVE);
  }
}
