package io.torchstore.operator.resource;

import com.fasterxml.jackson.annotation.JsonInclude;
import com.fasterxml.jackson.annotation.JsonPropertyDescription;
import com.fasterxml.jackson.databind.node.ObjectNode;
import io.fabric8.crd.generator.annotation.SchemaFrom;
import io.fabric8.generator.annotation.Default;
import io.fabric8.generator.annotation.Max;
import io.fabric8.generator.annotation.Min;
import io.fabric8.generator.annotation.Required;
import io.fabric8.generator.annotation.Size;
import io.fabric8.generator.annotation.ValidationRule;
import io.fabric8.kubernetes.api.model.Affinity;
import io.fabric8.kubernetes.api.model.Quantity;
import io.fabric8.kubernetes.api.model.Toleration;
import io.fabric8.kubernetes.model.annotation.SpecReplicas;
import java.util.List;
import java.util.Map;
import org.jspecify.annotations.Nullable;

/** A store's volumes. */
@ValidationRule(
    value = "!self.?perNode.orValue(false) || self.replicas == 1",
    message =
        "with perNode the nodes decide how many volumes there are: remove replicas or perNode")
@ValidationRule(
    value = "!self.?perNode.orValue(false) || !has(self.affinity)",
    message = "perNode picks nodes by nodeSelector and tolerations: remove affinity")
@ValidationRule(
    value = "!self.?perNode.orValue(false) || !self.?gpu.?claimName.hasValue()",
    message = "one claim's GPUs are on one node: with perNode, use the mode Shared")
@JsonInclude(JsonInclude.Include.NON_DEFAULT)
public record VolumesSpec(
    @JsonPropertyDescription("How many volumes there are. `kubectl scale` sets it.")
        @Default("1")
        @Min(1)
        @Max(1024)
        @SpecReplicas
        int replicas,
    @JsonPropertyDescription("One volume on each node that `nodeSelector` and `tolerations` allow.")
        @Default("false")
        boolean perNode,
    @JsonPropertyDescription("Each volume's host memory. The pod asks for a little over 1Gi more.")
        @Default("\"2Gi\"")
        @ValidationRule(value = Sizes.RULE, message = Sizes.MESSAGE)
        Quantity memory,
    @JsonPropertyDescription(
            "Offers `shm` and `cuda-ipc` to other pods on the node. It needs a hostPath.")
        @Default("false")
        boolean nodeLocal,
    @JsonPropertyDescription("Gives each volume memory on GPUs.") @Nullable GpuSpec gpu,
    @JsonPropertyDescription("Gives each volume RDMA devices.") @Nullable Rdma rdma,
    @JsonPropertyDescription("Gives each volume a disk.") @Nullable Persistence persistence,
    @JsonPropertyDescription("How long an evicted volume has to hand over what it holds.")
        @Default("300")
        @Min(30)
        @Max(86_400)
        long terminationGracePeriodSeconds,
    @Nullable String image,
    @Nullable Resources resources,
    @Nullable Map<String, String> nodeSelector,
    @Nullable List<Toleration> tolerations,
    @SchemaFrom(type = Affinity.class) @Nullable Map<String, Object> affinity,
    @Nullable String priorityClassName,
    @Nullable List<String> extraArgs,
    @SchemaFrom(type = ObjectNode.class) @Nullable Map<String, Object> podTemplate)
    implements PodOptions {

  public record Rdma(
      @JsonPropertyDescription("The device plugin's resource, such as `rdma/hca`.")
          @Required
          @Size(max = 317)
          @ValidationRule(
              value = "self.matches('^[-a-z0-9.]+/[-A-Za-z0-9_.]+$')",
              message = "write the resource as the nodes list it, such as rdma/hca")
          String resource,
      @JsonPropertyDescription(
              "How many each volume asks for. By default one, which under SR-IOV or EFA is one NIC.")
          @Min(1)
          @Max(64)
          @Nullable Integer count,
      @JsonPropertyDescription(
              "NetworkAttachmentDefinitions, each as `NAME` or `NAMESPACE/NAME`, with commas between.")
          @Nullable String network) {}
}
