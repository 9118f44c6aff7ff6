package io.torchstore.operator.status;

import io.torchstore.operator.children.Role;
import io.torchstore.operator.plan.Note;
import io.torchstore.operator.plan.PodInventory;
import io.torchstore.operator.resource.GpuSpec;
import io.torchstore.operator.resource.VolumesSpec;
import java.util.ArrayList;
import java.util.HashSet;
import java.util.List;
import java.util.Locale;
import java.util.Set;

/** Settings under which a volume's GPU memory would stay empty, or be less than was meant. */
final class GpuWarnings {
  private GpuWarnings() {}

  static List<Note> of(PodInventory inventory, Set<String> nodesThatShareNoGpu) {
    VolumesSpec volumes = inventory.names().store().getSpec().volumes();
    GpuSpec gpu = volumes.gpu();
    if (gpu == null) {
      return List.of();
    }
    var notes = new ArrayList<Note>();
    if (!volumes.nodeLocal()) {
      notes.add(unreachable("they need the volume's socket. Set spec.volumes.nodeLocal."));
    }
    if (gpu.claimTemplateName() != null) {
      notes.add(
          unreachable(
              "a claim from a template is that pod's alone. Use claimName, or the mode Shared."));
    }
    inventory.wanted(Role.VOLUME).stream()
        .filter(slot -> !inventory.isSpare(slot))
        .flatMap(slot -> slot.actual().map(pod -> pod.getSpec().getNodeName()).stream())
        .filter(nodesThatShareNoGpu::contains)
        .map(node -> "node %s gives each GPU to one pod. Use the mode Shared.".formatted(node))
        .forEach(cause -> notes.add(unreachable(cause)));
    var seen = new HashSet<String>();
    for (String device : gpu.deviceNames()) {
      if (!seen.add(device.toLowerCase(Locale.ROOT))) {
        notes.add(
            new Note("GpuNamedTwice", "spec.volumes.gpu.devices has %s twice.".formatted(device)));
      }
    }
    return notes;
  }

  private static Note unreachable(String cause) {
    return new Note("GpuUnreachable", "No writer can put into the volumes' GPU memory: " + cause);
  }
}
