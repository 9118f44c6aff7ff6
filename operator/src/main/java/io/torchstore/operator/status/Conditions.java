package io.torchstore.operator.status;

import io.fabric8.kubernetes.api.model.Condition;
import io.fabric8.kubernetes.api.model.ConditionBuilder;
import io.torchstore.operator.admin.Report;
import io.torchstore.operator.plan.Note;
import io.torchstore.operator.plan.PodInventory;
import io.torchstore.operator.plan.RolloutPlan;
import io.torchstore.operator.resource.StoreStatus;
import io.torchstore.operator.resource.TorchStore;
import java.time.Instant;
import java.time.temporal.ChronoUnit;
import java.util.LinkedHashMap;
import java.util.List;
import java.util.Optional;
import java.util.stream.Collectors;
import java.util.stream.Stream;
import org.jspecify.annotations.Nullable;
import org.springframework.util.StringUtils;

/** Decides a store's three conditions. */
public record Conditions(TorchStore store, Instant now) {
  public static final String READY = "Ready";
  public static final String DEGRADED = "Degraded";
  private static final int NOTES_SHOWN = 3;
  private static final int MESSAGE_CHARS = 1000;

  /** {@code faults} keep the store from being as its spec says. */
  List<Condition> of(
      PodInventory inventory, RolloutPlan plan, List<Note> faults, List<Note> warnings) {
    List<Note> troubles = Stream.concat(faults.stream(), warnings.stream()).toList();
    Optional<Note> unavailable = whyUnavailable(inventory);
    Optional<Note> unready = summary(faults).or(plan::activity).or(() -> unavailable);
    Optional<Note> degraded = summary(troubles);
    return List.of(
        condition(
            READY,
            unready.isEmpty(),
            unready.orElse(new Note("Ready", "Every pod is up, and as the spec says."))),
        condition(
            "Available",
            unavailable.isEmpty(),
            unavailable.orElse(new Note("Serving", "The store takes puts and gets."))),
        condition(
            DEGRADED,
            degraded.isPresent(),
            degraded.orElse(new Note("Healthy", "Nothing needs attention."))));
  }

  /** For a store whose pods cannot even be worked out. Whether it serves is then unknown. */
  List<Condition> of(Note fault) {
    return List.of(
        condition(READY, false, fault),
        condition("Available", "Unknown", fault),
        condition(DEGRADED, true, fault));
  }

  private static Optional<Note> whyUnavailable(PodInventory inventory) {
    if (inventory.report().isEmpty()) {
      return Optional.of(new Note("NoLeader", "No controller answers for the store."));
    }
    Report.Store totals = inventory.report().get().store();
    return totals.volumesUp() >= totals.replication()
        ? Optional.empty()
        : Optional.of(
            new Note(
                "TooFewVolumes",
                "A put needs %d volumes, and %d take pieces."
                    .formatted(totals.replication(), totals.volumesUp())));
  }

  /** Many pods usually share one cause, so each reason is given once. */
  private static Optional<Note> summary(List<Note> notes) {
    var byReason = new LinkedHashMap<String, String>();
    notes.forEach(note -> byReason.putIfAbsent(note.reason(), note.message()));
    String message =
        byReason.values().stream().limit(NOTES_SHOWN).collect(Collectors.joining(" | "));
    return notes.stream().findFirst().map(first -> new Note(first.reason(), message));
  }

  private Condition condition(String type, boolean holds, Note note) {
    return condition(type, holds ? "True" : "False", note);
  }

  private Condition condition(String type, String status, Note note) {
    return new ConditionBuilder()
        .withType(type)
        .withStatus(status)
        .withReason(note.reason())
        .withMessage(StringUtils.truncate(note.message(), MESSAGE_CHARS))
        .withObservedGeneration(store.getMetadata().getGeneration())
        .withLastTransitionTime(
            find(store.getStatus(), type)
                .filter(before -> before.getStatus().equals(status))
                .map(Condition::getLastTransitionTime)
                .orElse(now.truncatedTo(ChronoUnit.SECONDS).toString()))
        .build();
  }

  public static Optional<Condition> find(@Nullable StoreStatus status, String type) {
    return Optional.ofNullable(status).map(StoreStatus::conditions).stream()
        .flatMap(List::stream)
        .filter(each -> each.getType().equals(type))
        .findFirst();
  }
}
