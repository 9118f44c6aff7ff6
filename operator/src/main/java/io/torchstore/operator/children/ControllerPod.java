package io.torchstore.operator.children;

import io.fabric8.kubernetes.api.model.Pod;
import io.fabric8.kubernetes.api.model.Quantity;
import io.torchstore.operator.resource.StoreSpec;

/** One member of a store's group of controllers. */
public final class ControllerPod {
  private ControllerPod() {}

  public static Pod of(Names names, Images images, String name) {
    StoreSpec spec = names.store().getSpec();
    var pods =
        new Pods(
            names,
            Role.CONTROLLER,
            name,
            spec.controller(),
            images.controller(),
            "-XX:MaxRAMPercentage=70");
    pods.container.addToArgs(
        "--host=0.0.0.0",
        "--replication=" + spec.replication(),
        "--keep-versions=" + spec.keepVersions());
    if (names.controllers().size() > 1) {
      pods.container.addToArgs(
          "--peers=" + names.address(), "--member=" + names.controllers().indexOf(name));
    }
    pods.dataFolder(spec.controllerDisks().isPresent());
    pods.requests.put("memory", new Quantity("512Mi"));
    // Enough for a million keys.
    pods.limits.put("memory", new Quantity("2Gi"));
    return pods.build();
  }
}
