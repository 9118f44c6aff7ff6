package io.torchstore.operator.children;

import static java.util.Objects.requireNonNullElse;

import io.fabric8.kubernetes.api.model.Quantity;
import io.torchstore.operator.resource.GpuSpec;
import io.torchstore.operator.resource.Sizes;
import io.torchstore.operator.resource.VolumesSpec;
import java.util.List;

/** Gives a volume's pod its GPUs and its RDMA devices. */
final class Devices {
  private static final String CLAIM = "gpus";

  private static final long CUDA_BYTES = 768 << 20;

  /** A context took 131 MiB on an H200's host. The rest is for its pinned buffers. */
  private static final long BYTES_FOR_EACH_GPU = 256 << 20;

  /** An estimate, for UCX's workers and their buffers on eight NICs. */
  private static final long RDMA_BYTES = 2L << 30;

  private static final int GPUS_OF_A_NODE = 8;

  private Devices() {}

  /** The host memory that using the devices takes. */
  static long driverBytes(VolumesSpec spec) {
    GpuSpec gpu = spec.gpu();
    return (gpu == null ? 0 : CUDA_BYTES + BYTES_FOR_EACH_GPU * gpuCount(gpu))
        + (spec.rdma() == null ? 0 : RDMA_BYTES);
  }

  private static int gpuCount(GpuSpec gpu) {
    if (gpu.mode() == GpuSpec.Mode.EXCLUSIVE) {
      return requireNonNullElse(gpu.count(), 1);
    }
    List<String> named = gpu.deviceNames();
    return named.isEmpty() || named.contains("all") ? GPUS_OF_A_NODE : named.size();
  }

  static void addGpus(Pods pods, GpuSpec gpu) {
    pods.container.addToArgs("--gpu-memory=" + Sizes.bytes(gpu.memory()));
    pods.variable("NVIDIA_DRIVER_CAPABILITIES", "compute,utility");
    pods.pod.withRuntimeClassName(gpu.runtimeClassName());
    switch (gpu.mode()) {
      case EXCLUSIVE ->
          pods.limits.put("nvidia.com/gpu", new Quantity(Integer.toString(gpuCount(gpu))));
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
