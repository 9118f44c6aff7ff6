package io.torchstore.operator.children;

import static java.util.Objects.requireNonNull;

import io.fabric8.kubernetes.api.model.HostPathVolumeSource;
import io.fabric8.kubernetes.api.model.Pod;
import io.fabric8.kubernetes.api.model.Quantity;
import io.fabric8.kubernetes.api.model.VolumeBuilder;
import io.torchstore.operator.resource.Sizes;
import io.torchstore.operator.resource.StoreStatus;
import io.torchstore.operator.resource.VolumesSpec;
import java.util.Map;
import java.util.Optional;

/** One of a store's volumes. */
public final class VolumePod {
  private static final String SOCKETS = "sockets";
  private static final long MIB = 1 << 20;
  private static final long JVM_BYTES = 1024 * MIB;

  /** Page tables take a 512th of what they map, and pinning it takes as much again. */
  private static final int KERNEL_SHARE = 256;

  /** What a volume needs after its drain, to write out what is left and stop. */
  private static final long STOP_SECONDS = 25;

  /** The file system's own records take some of a claim. */
  private static final double USABLE_DISK = 0.9;

  private final Names names;
  private final VolumesSpec spec;
  private final Pods pods;

  private VolumePod(Names names, Images images, String name) {
    this.names = names;
    spec = names.store().getSpec().volumes();
    pods = new Pods(names, Role.VOLUME, name, spec, images.volume(), "-Xmx512m");
    fieldVariable("POD_IP", "status.podIP");
    fieldVariable("NODE_NAME", "spec.nodeName");
    pods.port("data", Names.DATA_PORT);
    pods.container.addToArgs(
        "--data-port=" + Names.DATA_PORT,
        "--host=$(POD_IP)",
        "--node=$(NODE_NAME)",
        "--id=" + name,
        "--controller=" + names.address(),
        "--memory=" + Sizes.bytes(spec.memory()),
        "--drain-on-stop=%ds".formatted(spec.terminationGracePeriodSeconds() - STOP_SECONDS));
    pods.pod
        .withTerminationGracePeriodSeconds(spec.terminationGracePeriodSeconds())
        .withHostname(name)
        .withSubdomain(names.all(Role.VOLUME));
    if (names.store().getSpec().tls() != null) {
      // A certificate cannot know a pod's address.
      pods.container.addToArgs("--advertise=" + names.host(name + "." + names.all(Role.VOLUME)));
    }
    if (spec.persistence() != null) {
      pods.dataFolder(true);
      pods.container.addToArgs(
          "--disk=" + (long) (USABLE_DISK * Sizes.bytes(spec.persistence().size())));
    }
    if (spec.nodeLocal()) {
      shareSockets();
    }
  }

  /** {@code node} is given for a store with a volume on each node. */
  public static Pod of(Names names, Images images, String name, Optional<String> node) {
    var volume = new VolumePod(names, images, name);
    VolumesSpec spec = volume.spec;
    node.ifPresent(volume::pinTo);
    if (spec.gpu() != null) {
      Devices.addGpus(volume.pods, spec.gpu());
    }
    if (spec.rdma() != null) {
      Devices.addRdma(volume.pods, spec.rdma());
    }
    return volume.build(Devices.driverBytes(spec));
  }

  /** A drain fills only host memory, so the spare does not wait for a device to come free. */
  public static Pod spare(Names names, Images images) {
    return new VolumePod(names, images, names.spare()).build(0);
  }

  private Pod build(long driverBytes) {
    long arenas = Sizes.bytes(spec.memory());
    var total =
        new Quantity(
            Math.ceilDiv(arenas + arenas / KERNEL_SHARE + JVM_BYTES + driverBytes, MIB) + "Mi");
    pods.requests.put("memory", total);
    pods.limits.put("memory", total);
    Pod pod = pods.build();
    Quantity limit = requireNonNull(pods.limits.get("memory"));
    if (Sizes.bytes(limit) < arenas + JVM_BYTES) {
      throw new InvalidSpec(
          "spec.volumes.resources.limits.memory must cover spec.volumes.memory plus 1Gi for the JVM: raise it to %s, or remove it"
              .formatted(total));
    }
    return pod;
  }

  private void fieldVariable(String name, String field) {
    pods.container
        .addNewEnv()
        .withName(name)
        .withNewValueFrom()
        .withNewFieldRef()
        .withFieldPath(field)
        .endFieldRef()
        .endValueFrom()
        .endEnv();
  }

  /** Through the scheduler, which checks the node's room and binds the claim. */
  private void pinTo(String node) {
    pods.pod
        .withNewAffinity()
        .withNewNodeAffinity()
        .withNewRequiredDuringSchedulingIgnoredDuringExecution()
        .addNewNodeSelectorTerm()
        .addNewMatchField()
        .withKey("metadata.name")
        .withOperator("In")
        .withValues(node)
        .endMatchField()
        .endNodeSelectorTerm()
        .endRequiredDuringSchedulingIgnoredDuringExecution()
        .endNodeAffinity()
        .endAffinity();
  }

  /** The mount lacks the namespace, since a socket's path has at most 107 bytes. */
  public static StoreStatus.NodeLocal sockets(Names names) {
    String name = "torchstore-" + names.name();
    String onHost = "/run/torchstore/%s/%s".formatted(names.namespace(), names.name());
    return new StoreStatus.NodeLocal(
        new StoreStatus.HostVolume(name, new HostPathVolumeSource(onHost, "DirectoryOrCreate")),
        new StoreStatus.Mount(name, "/run/torchstore/" + names.name(), true));
  }

  public static boolean isNodeLocal(Pod pod) {
    return pod.getSpec().getInitContainers().stream()
        .anyMatch(each -> each.getName().equals(SOCKETS));
  }

  private void shareSockets() {
    StoreStatus.NodeLocal sockets = sockets(names);
    String name = sockets.volume().name();
    String path = sockets.volumeMount().mountPath();
    pods.mount(
        new VolumeBuilder().withName(name).withHostPath(sockets.volume().hostPath()).build(), path);
    pods.container.addToArgs("--socket-dir=" + path);
    // The kubelet makes the folder for root alone. As its owner, root needs no capability for this.
    pods.pod
        .addNewInitContainer()
        .withName(SOCKETS)
        .withImage(pods.container.getImage())
        .withCommand("chmod", "1777", path)
        .withSecurityContext(Pods.confined().withRunAsUser(0L).withRunAsNonRoot(false).build())
        .withNewResources()
        .withRequests(Map.of("cpu", new Quantity("10m")))
        .withLimits(Map.of("memory", new Quantity("64Mi")))
        .endResources()
        .addNewVolumeMount()
        .withName(name)
        .withMountPath(path)
        .endVolumeMount()
        .endInitContainer();
  }
}
