package io.torchstore.operator.plan;

import io.fabric8.kubernetes.api.model.Node;
import io.fabric8.kubernetes.api.model.PersistentVolumeClaim;
import io.fabric8.kubernetes.api.model.Pod;
import io.torchstore.operator.admin.Report;
import io.torchstore.operator.children.Claims;
import io.torchstore.operator.children.ControllerPod;
import io.torchstore.operator.children.Images;
import io.torchstore.operator.children.Names;
import io.torchstore.operator.children.Role;
import io.torchstore.operator.children.VolumePod;
import io.torchstore.operator.resource.StoreStatus;
import io.torchstore.operator.resource.VolumesSpec;
import java.util.ArrayList;
import java.util.List;
import java.util.Optional;
import java.util.TreeMap;
import java.util.function.BiConsumer;
import java.util.stream.IntStream;
import java.util.stream.Stream;

/** A store's slots, and what the store says of them if it answers. */
public record PodInventory(Names names, List<PodSlot> slots, Optional<Report> report) {
  /** {@code nodes} are those that a volume on each node would select. */
  public static PodInventory of(
      Names names, Images images, List<Pod> pods, List<Node> nodes, Optional<Report> report) {
    var left = new TreeMap<String, Pod>();
    pods.forEach(pod -> left.put(pod.getMetadata().getName(), pod));
    var slots = new ArrayList<PodSlot>();
    BiConsumer<Role, Pod> want =
        (role, pod) -> {
          String name = pod.getMetadata().getName();
          slots.add(
              new PodSlot(role, name, Optional.of(pod), Optional.ofNullable(left.remove(name))));
        };
    names
        .controllers()
        .forEach(name -> want.accept(Role.CONTROLLER, ControllerPod.of(names, images, name)));
    VolumesSpec spec = names.store().getSpec().volumes();
    if (spec.perNode()) {
      for (Node node : nodes) {
        String name = names.volumeOn(node.getMetadata().getName());
        // A cordoned node keeps the volume that it has.
        if (Taints.allow(node, spec.tolerations())
            || (left.containsKey(name) && left.get(name).getSpec().getNodeName() != null)) {
          want.accept(
              Role.VOLUME,
              VolumePod.of(names, images, name, Optional.of(node.getMetadata().getName())));
        }
      }
    } else {
      for (int place = 0; place < spec.replicas(); place++) {
        want.accept(
            Role.VOLUME,
            VolumePod.of(names, images, names.pod(Role.VOLUME, place), Optional.empty()));
      }
    }
    if (new PodInventory(names, slots, report).needsSpare(left.containsKey(names.spare()))) {
      want.accept(Role.VOLUME, VolumePod.spare(names, images));
    }
    left.forEach((name, pod) ->
        slots.add(new PodSlot(Names.roleOf(pod), name, Optional.empty(), Optional.of(pod))));
    return new PodInventory(names, slots, report);
  }

  /** While a volume leaves, the others may be too few to take its pieces or to take a put. */
  private boolean needsSpare(boolean hasSpare) {
    List<PodSlot> volumes = wanted(Role.VOLUME);
    if (hasSpare) {
      return volumes.stream().anyMatch(slot -> !isUp(slot) || slot.isOutdated());
    }
    long leaving = volumes.stream().filter(PodSlot::isTerminating).count();
    if (volumes.stream().anyMatch(slot -> slot.isOutdated() && slot.isReady())) {
      leaving = Math.max(1, leaving);
    }
    return leaving > 0
        && report.isPresent()
        && !report.get().isEmpty()
        && volumes.size() - leaving < report.get().store().replication();
  }

  public List<PodSlot> all(Role role) {
    return slots.stream().filter(slot -> slot.role() == role).toList();
  }

  public List<PodSlot> wanted(Role role) {
    return all(role).stream().filter(slot -> !slot.isSurplus()).toList();
  }

  /** The controllers that are in the group. */
  public List<PodSlot> members() {
    return all(Role.CONTROLLER).stream().filter(slot -> !isOutside(slot)).toList();
  }

  public int groupSize() {
    return report.map(Report::members).orElse(names.members());
  }

  /** A controller that has yet to be added to the group, or has left it. */
  boolean isOutside(PodSlot slot) {
    return slot.role() == Role.CONTROLLER
        && IntStream.range(0, groupSize())
            .noneMatch(member -> names.pod(Role.CONTROLLER, member).equals(slot.name()));
  }

  public boolean isSpare(PodSlot slot) {
    return slot.name().equals(names.spare());
  }

  public Optional<Report.Volume> volumeAt(PodSlot slot) {
    return report.flatMap(store -> store.volume(slot.name()));
  }

  /** Its pod is staying, and the store is in touch with it. */
  public boolean isUp(PodSlot slot) {
    if (!slot.isReady() || slot.isTerminating()) {
      return false;
    }
    return slot.role() == Role.VOLUME
        ? volumeAt(slot).filter(volume -> !volume.is("AWAY")).isPresent()
        : leads(slot) || hasPart(slot, "FOLLOWER");
  }

  public boolean leads(PodSlot controller) {
    return hasPart(controller, "LEADER");
  }

  private boolean hasPart(PodSlot controller, String part) {
    return !isOutside(controller)
        && report
            .filter(store -> store.partOf(names.addressOf(controller.name())).equals(part))
            .isPresent();
  }

  /** Whether the store has ever answered. */
  public boolean hasFormed() {
    StoreStatus before = names.store().getStatus();
    return report.isPresent() || (before != null && before.storeId() != null);
  }

  /** A claim that no slot uses is done with once the store keeps nothing on it. */
  public boolean isDoneWith(PersistentVolumeClaim claim) {
    String name = claim.getMetadata().getName();
    boolean isUsed =
        slots.stream()
            .flatMap(slot -> Stream.concat(slot.wanted().stream(), slot.actual().stream()))
            .anyMatch(pod -> Claims.usedBy(pod).equals(Optional.of(name)));
    if (isUsed || Claims.isEmpty(claim)) {
      return !isUsed;
    }
    return report.isPresent()
        && report.get().store().piecesLost() == 0
        && slots.stream().allMatch(this::isUp)
        && report.get().volumes().stream()
            .noneMatch(volume -> names.claimOf(volume.id()).equals(name) && volume.is("AWAY"));
  }
}
