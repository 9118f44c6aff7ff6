package io.torchstore.operator.status;

import static java.util.Objects.requireNonNull;

import io.fabric8.kubernetes.api.model.Condition;
import io.fabric8.kubernetes.api.model.Pod;
import io.torchstore.operator.admin.Report;
import io.torchstore.operator.children.Names;
import io.torchstore.operator.children.Role;
import io.torchstore.operator.children.VolumePod;
import io.torchstore.operator.plan.Note;
import io.torchstore.operator.plan.PodInventory;
import io.torchstore.operator.plan.PodSlot;
import io.torchstore.operator.plan.RolloutPlan;
import io.torchstore.operator.resource.StoreStatus;
import io.torchstore.operator.resource.TorchStore;
import java.time.Instant;
import java.util.ArrayList;
import java.util.List;
import java.util.Optional;
import java.util.Set;
import java.util.stream.Collectors;

/** Builds a store's status from what was seen. */
public final class Statuses {
  private Statuses() {}

  public static StoreStatus of(
      PodInventory inventory,
      RolloutPlan plan,
      List<Note> faults,
      Set<String> nodesThatShareNoGpu,
      Instant now) {
    var warnings = new ArrayList<>(Warnings.of(inventory));
    warnings.addAll(GpuWarnings.of(inventory, nodesThatShareNoGpu));
    return of(
        inventory,
        new Conditions(inventory.names().store(), now).of(inventory, plan, faults, warnings));
  }

  /** For a store that was not looked at. */
  public static StoreStatus of(Names names, Note fault, Instant now) {
    return of(
        new PodInventory(names, List.of(), Optional.empty()),
        new Conditions(names.store(), now).of(fault));
  }

  private static StoreStatus of(PodInventory inventory, List<Condition> conditions) {
    Names names = inventory.names();
    TorchStore store = names.store();
    Optional<Report.Store> totals = inventory.report().map(Report::store);
    List<PodSlot> volumes =
        inventory.all(Role.VOLUME).stream().filter(slot -> slot.actual().isPresent()).toList();
    return new StoreStatus(
        store.getMetadata().getGeneration(),
        conditions,
        names.address(),
        names.clientSecret(),
        store.getSpec().volumes().nodeLocal() ? VolumePod.sockets(names) : null,
        totals
            .map(Report.Store::id)
            .or(() -> Optional.ofNullable(store.getStatus()).map(StoreStatus::storeId))
            .orElse(null),
        inventory.all(Role.CONTROLLER).stream()
            .filter(inventory::leads)
            .map(PodSlot::name)
            .findFirst()
            .orElse(null),
        inventory
            .report()
            .map(Report::members)
            .or(() -> Optional.ofNullable(store.getStatus()).map(StoreStatus::controllers))
            .orElse(null),
        howManyUp(inventory, Role.CONTROLLER),
        howManyUp(inventory, Role.VOLUME),
        volumes.size(),
        names.selector(Role.VOLUME).entrySet().stream()
            .map(Object::toString)
            .collect(Collectors.joining(",")),
        totals.map(Report.Store::keys).orElse(null),
        totals
            .map(each ->
                Math.ceilDiv(100 * each.usedBytes(), Math.max(1, each.capacityBytes())) + "%")
            .orElse(null),
        volumes.stream().map(slot -> volume(slot, inventory.volumeAt(slot))).toList());
  }

  private static String howManyUp(PodInventory inventory, Role role) {
    List<PodSlot> wanted = inventory.wanted(role);
    return wanted.stream().filter(inventory::isUp).count() + "/" + wanted.size();
  }

  private static StoreStatus.Volume volume(PodSlot slot, Optional<Report.Volume> listed) {
    Pod pod = slot.actual().orElseThrow();
    if (listed.isEmpty()) {
      return new StoreStatus.Volume(
          slot.name(), pod.getSpec().getNodeName(), "UNKNOWN", List.of(), 0, 0, List.of());
    }
    Report.Volume volume = listed.get();
    Report.Pool host =
        volume.pools().stream()
            .filter(pool -> pool.gpu() == null)
            .findFirst()
            .orElse(new Report.Pool(null, 0, 0));
    return new StoreStatus.Volume(
        slot.name(),
        pod.getSpec().getNodeName(),
        volume.state(),
        transports(volume, VolumePod.isNodeLocal(pod)),
        host.capacityBytes(),
        host.usedBytes(),
        volume.gpus().stream()
            .map(gpu ->
                new StoreStatus.Gpu(
                    requireNonNull(gpu.gpu()), gpu.capacityBytes(), gpu.usedBytes()))
            .toList());
  }

  private static List<String> transports(Report.Volume volume, boolean nodeLocal) {
    var transports = new ArrayList<String>();
    if (nodeLocal) {
      transports.addAll(volume.gpus().isEmpty() ? List.of("shm") : List.of("cuda-ipc", "shm"));
    }
    if (volume.rdma()) {
      transports.add("ucx");
    }
    transports.addAll(List.of("tcp", "grpc"));
    return transports;
  }
}
