package io.torchstore.operator.resource;

import com.fasterxml.jackson.annotation.JsonProperty;
import com.fasterxml.jackson.annotation.JsonPropertyDescription;
import io.fabric8.generator.annotation.Default;
import io.fabric8.generator.annotation.Max;
import io.fabric8.generator.annotation.Min;
import io.fabric8.generator.annotation.Size;
import io.fabric8.generator.annotation.ValidationRule;
import io.fabric8.kubernetes.api.model.IntOrString;
import io.fabric8.kubernetes.api.model.Quantity;
import java.util.List;
import org.jspecify.annotations.Nullable;

/** How a volume gets its GPUs. */
@ValidationRule(
    value = "self.mode == 'Shared' || !has(self.devices)",
    message = "only the mode Shared names devices: remove devices, or set mode to Shared")
@ValidationRule(
    value = "self.mode == 'Exclusive' || !has(self.count)",
    message = "only the mode Exclusive has a count: remove count, or set mode to Exclusive")
@ValidationRule(
    value = "self.mode != 'Claim' || has(self.claimName) != has(self.claimTemplateName)",
    message = "the mode Claim needs one of claimName and claimTemplateName")
@ValidationRule(
    value = "self.mode == 'Claim' || !has(self.claimName) && !has(self.claimTemplateName)",
    message = "only the mode Claim names a claim: remove it, or set mode to Claim")
public record GpuSpec(
    @JsonPropertyDescription(
            "`Exclusive` requests `nvidia.com/gpu`. `Shared` requests nothing, and names the devices."
                + " `Claim` uses a ResourceClaim.")
        @Default("Exclusive")
        Mode mode,
    @JsonPropertyDescription("The most that a volume takes on each of its GPUs.")
        @Default("\"8Gi\"")
        @ValidationRule(value = Sizes.RULE, message = Sizes.MESSAGE)
        Quantity memory,
    @JsonPropertyDescription("For `Exclusive`: how many GPUs. By default, one.") @Min(1) @Max(64)
        @Nullable Integer count,
    @JsonPropertyDescription("For `Shared`: indexes or UUIDs. By default, all of the node's.")
        @Size(min = 1, max = 64)
        @Nullable List<IntOrString> devices,
    @JsonPropertyDescription("By default `nvidia` for `Shared`, and otherwise none.")
        @Nullable String runtimeClassName,
    @JsonPropertyDescription("For `Claim`: a ResourceClaim, which trainers can name too.")
        @Nullable String claimName,
    @JsonPropertyDescription(
            "For `Claim`: a ResourceClaimTemplate, for a claim of each volume's own.")
        @Nullable String claimTemplateName) {

  public List<String> deviceNames() {
    return devices == null
        ? List.of()
        : devices.stream().map(each -> each.getValue().toString().strip()).toList();
  }

  public enum Mode {
    @JsonProperty("Exclusive")
    EXCLUSIVE,
    @JsonProperty("Shared")
    SHARED,
    @JsonProperty("Claim")
    CLAIM
  }
}
