package io.torchstore.operator.resource;

import com.fasterxml.jackson.annotation.JsonInclude;
import com.fasterxml.jackson.annotation.JsonPropertyDescription;
import io.fabric8.kubernetes.api.model.Condition;
import io.fabric8.kubernetes.api.model.HostPathVolumeSource;
import io.fabric8.kubernetes.model.annotation.LabelSelector;
import io.fabric8.kubernetes.model.annotation.StatusReplicas;
import java.util.List;
import org.jspecify.annotations.Nullable;

/** What the operator last saw. */
@JsonInclude(JsonInclude.Include.NON_NULL)
public record StoreStatus(
    @JsonPropertyDescription("The generation of the spec that this describes.")
        long observedGeneration,
    @JsonPropertyDescription("`Ready`, `Available` and `Degraded`.") List<Condition> conditions,
    @JsonPropertyDescription("The controllers, for `TORCHSTORE_ADDRESS`.") String address,
    @JsonPropertyDescription(
            "The Secret that gives a pod the address and a write token, by `envFrom`.")
        String clientSecret,
    @JsonPropertyDescription("What a pod adds to reach a `nodeLocal` volume.")
        @Nullable NodeLocal nodeLocal,
    @JsonPropertyDescription("It changes if the catalog is lost and the store starts anew.")
        @Nullable String storeId,
    @JsonPropertyDescription("The pod of the controller that leads.") @Nullable String leader,
    @JsonPropertyDescription("How many controllers the group had when it last answered.")
        @Nullable Integer controllers,
    @JsonPropertyDescription("Such as `2/3`.") String controllersUp,
    @JsonPropertyDescription("Such as `3/4`.") String volumesUp,
    @JsonPropertyDescription("How many volume pods there are.") @StatusReplicas int replicas,
    @JsonPropertyDescription("Their labels.") @LabelSelector String selector,
    @JsonPropertyDescription("Keys that hold a version.") @Nullable Long keys,
    @JsonPropertyDescription("The share of all volumes' room that is in use.")
        @Nullable String used,
    @JsonPropertyDescription("Each volume.") List<Volume> volumes) {

  public record NodeLocal(
      @JsonPropertyDescription("For the pod's `volumes`.") HostVolume volume,
      @JsonPropertyDescription("For the container's `volumeMounts`.") Mount volumeMount) {}

  public record HostVolume(String name, HostPathVolumeSource hostPath) {}

  public record Mount(String name, String mountPath, boolean readOnly) {}

  @JsonInclude(JsonInclude.Include.NON_NULL)
  public record Volume(
      @JsonPropertyDescription("Its pod, and its id in the store.") String name,
      @JsonPropertyDescription("Where it runs.") @Nullable String node,
      @JsonPropertyDescription(
              "`UP`, `DRAINING`, `DRAINED`, `AWAY`, or `UNKNOWN` until the store lists it.")
          String state,
      @JsonPropertyDescription("Those that clients can use.") List<String> transports,
      @JsonPropertyDescription("Of its host memory, or of its disk if that is larger.")
          long capacityBytes,
      @JsonPropertyDescription("Of that room.") long usedBytes,
      @JsonPropertyDescription("Each GPU's UUID, room and use.") List<Gpu> gpus) {}

  public record Gpu(String uuid, long capacityBytes, long usedBytes) {}
}
