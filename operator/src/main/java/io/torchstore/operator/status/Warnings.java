package io.torchstore.operator.status;

import io.torchstore.operator.admin.Report;
import io.torchstore.operator.children.Names;
import io.torchstore.operator.children.Role;
import io.torchstore.operator.plan.Note;
import io.torchstore.operator.plan.PodInventory;
import io.torchstore.operator.plan.PodSlot;
import io.torchstore.operator.resource.StoreSpec;
import java.time.Duration;
import java.time.Instant;
import java.util.ArrayList;
import java.util.List;
import java.util.Optional;

/** What is wrong with a store whose pods may all be running. */
final class Warnings {
  /** Pods that were made within it of each other are starting together. */
  private static final Duration TOGETHER = Duration.ofSeconds(15);

  private Warnings() {}

  private static Instant madeAt(PodSlot slot) {
    return slot.actual()
        .map(pod -> Instant.parse(pod.getMetadata().getCreationTimestamp()))
        .orElse(Instant.MAX);
  }

  static List<Note> of(PodInventory inventory) {
    var notes = new ArrayList<Note>();
    StoreSpec spec = inventory.names().store().getSpec();
    int volumes = inventory.wanted(Role.VOLUME).size();
    if (volumes < spec.replication()) {
      notes.add(
          new Note(
              "TooFewNodes",
              "spec.replication is %d, and %d nodes take a volume. Change spec.volumes.nodeSelector or tolerations."
                  .formatted(spec.replication(), volumes)));
    }
    inventory
        .report()
        .ifPresentOrElse(
            report -> addOf(report, spec, inventory.names(), notes),
            () -> lostFolders(inventory).ifPresent(notes::add));
    return notes;
  }

  private static void addOf(Report report, StoreSpec spec, Names names, List<Note> notes) {
    if (report.store().piecesLost() > 0) {
      notes.add(
          new Note(
              "DataLost",
              "No volume holds %d of the pieces. `torchstore ls` marks their keys: publish those again, or remove them."
                  .formatted(report.store().piecesLost())));
    }
    for (Report.Volume volume : report.volumes()) {
      boolean hasDevices = !volume.id().equals(names.spare());
      if (volume.is("AWAY")) {
        if (volume.pieces() > 0) {
          notes.add(
              new Note(
                  "VolumeAway",
                  "The store has lost touch with %s, which holds %d pieces."
                      .formatted(volume.id(), volume.pieces())));
        }
      } else if (hasDevices && spec.volumes().gpu() != null && volume.gpus().isEmpty()) {
        notes.add(
            new Note(
                "NoGpu",
                "%s has no GPU, and uses host memory. Its log says why.".formatted(volume.id())));
      } else if (hasDevices && spec.volumes().rdma() != null && !volume.rdma()) {
        notes.add(
            new Note(
                "NoRdma",
                "%s has no active RDMA device, so other nodes use tcp.".formatted(volume.id())));
      }
    }
  }

  /** A member that began with an empty folder is not ready until a leader has filled it. */
  private static Optional<Note> lostFolders(PodInventory inventory) {
    List<PodSlot> controllers = inventory.members();
    List<PodSlot> ready =
        controllers.stream().filter(slot -> slot.isReady() && !slot.isTerminating()).toList();
    if (!inventory.hasFormed() || 2 * ready.size() > controllers.size()) {
      return Optional.empty();
    }
    String message =
        "Only %d of %d controllers are ready, and they need a majority."
            .formatted(ready.size(), controllers.size());
    boolean hasSurvivor =
        ready.stream()
            .anyMatch(one ->
                controllers.stream()
                    .anyMatch(other -> madeAt(one).plus(TOGETHER).isBefore(madeAt(other))));
    if (hasSurvivor && inventory.names().store().getSpec().controllerDisks().isEmpty()) {
      message +=
          " If the others' pods were replaced together, the catalog is lost: delete all the controller pods at once to start empty.";
    }
    return Optional.of(new Note("NoQuorum", message));
  }
}
