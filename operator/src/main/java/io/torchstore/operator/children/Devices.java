package io.torchstore.operator.children;

import static java.util.Objects.requireNonNullElse;

import io.fabric8.kubernetes.api.model.Quantity;
import io.torchstore.operator.resource.GpuSpec;
import io.torchstore.operator.resource.Sizes;
import io.torchstore.operator.resource.VolumesSpec;

/** Gives a volume's pod its GPUs and its RDMA devices. */
final class Devices {
  private static final String CLAIM = "gpus";

  private Devices() {}

  static void addGpus(Pods pods, GpuSpec gpu) {
    pods.container.addToArgs("--gpu-memory=" + Sizes.bytes(gpu.memory()));
    pods.variable("NVIDIA_DRIVER_CAPABILITIES", "compute,utility");
    pods.pod.withRuntimeClassName(gpu.runtimeClassName());
    switch (gpu.mode()) {
      case EXCLUSIVE ->
          pods.limits.put(
              "nvidia.com/gpu", new Quantity(requireNonNullElse(gpu.count(), 1).toString()));
      case SHARED -> {
        pods.pod.withRuntimeClassName(requireNonNullElse(gpu.runtimeClassName(), "nvidia"));
        pods.variable(
            "NVIDIA_VISIBLE_DEVICES",
            gpu.devices() == null ? "all" : String.join(",", gpu.deviceNames()));
      }
      case CLAIM -> {
        pods.pod
            .addNewResourceClaim()
            .withName(CLAIM)
            .withResourceClaimName(gpu.claimName())
            .withResourceClaimTemplateName(gpu.claimTemplateName())
            .endResourceClaim();
        pods.container.withNewResources().addNewClaim().withName(CLAIM).endClaim().endResources();
      }
    }
  }

  static void addRdma(Pods pods, VolumesSpec.Rdma rdma) {
    pods.limits.put(rdma.resource(), new Quantity(requireNonNullElse(rdma.count(), 1).toString()));
    if (rdma.network() != null) {
      pods.metadata.addToAnnotations("k8s.v1.cni.cncf.io/networks", rdma.network());
    }
  }
}
