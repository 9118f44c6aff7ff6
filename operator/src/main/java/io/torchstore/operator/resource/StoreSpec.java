package io.torchstore.operator.resource;

import com.fasterxml.jackson.annotation.JsonInclude;
import com.fasterxml.jackson.annotation.JsonProperty;
import com.fasterxml.jackson.annotation.JsonPropertyDescription;
import io.fabric8.generator.annotation.Default;
import io.fabric8.generator.annotation.Max;
import io.fabric8.generator.annotation.Min;
import io.fabric8.generator.annotation.Pattern;
import io.fabric8.generator.annotation.Required;
import io.fabric8.generator.annotation.Size;
import io.fabric8.generator.annotation.ValidationRule;
import io.fabric8.kubernetes.api.model.Quantity;
import io.fabric8.kubernetes.api.model.networking.v1.NetworkPolicyPeer;
import java.util.List;
import java.util.Optional;
import org.jspecify.annotations.Nullable;

/**
 * The API server fills in every default, so only fields that have none can be null. A default of
 * {@code {}} passes through its record, and would gain zeros but for {@code NON_DEFAULT}.
 */
@ValidationRule(
    value =
        "!has(self.volumes) || self.volumes.perNode || self.replication <= self.volumes.replicas",
    messageExpression =
        "'each replica needs a volume of its own: raise spec.volumes.replicas to %d, or lower"
            + " spec.replication'.format([self.replication])",
    fieldPath = ".replication")
@ValidationRule(
    value =
        "!has(self.controller) || (self.controller.replicas == 1) == (oldSelf.controller.replicas == 1)"
            + " || has(self.controller.persistence) || has(self.volumes.persistence)",
    message =
        "a lone controller's pod is replaced in this change, and would lose the catalog: add"
            + " spec.controller.persistence",
    fieldPath = ".controller.replicas")
@ValidationRule(
    value = "has(self.tls) == has(oldSelf.tls)",
    message = "TLS cannot be turned on or off in a running store: make a new store",
    fieldPath = ".tls")
@ValidationRule(
    value =
        "has(self.restoreFrom) ? has(oldSelf.restoreFrom) && self.restoreFrom == oldSelf.restoreFrom : !has(oldSelf.restoreFrom)",
    message = "it can be set only when the store is made: delete the store and apply it again",
    fieldPath = ".restoreFrom")
@JsonInclude(JsonInclude.Include.NON_DEFAULT)
public record StoreSpec(
    @JsonPropertyDescription("How many volumes hold each piece.") @Default("1") @Min(1) @Max(8)
        int replication,
    @JsonPropertyDescription("The most versions kept of a key, besides pinned ones.")
        @Default("2")
        @Min(1)
        @Max(1_000_000)
        int keepVersions,
    @JsonPropertyDescription("The pods that know keys and versions.") @Default("{}")
        ControllerSpec controller,
    @JsonPropertyDescription("The pods that hold the bytes.") @Default("{}") VolumesSpec volumes,
    @JsonPropertyDescription(
            "Turns TLS on for every TCP port. It cannot be added or removed later.")
        @Nullable Tls tls,
    @JsonPropertyDescription("Who may connect.") @Default("{}") Network networkPolicy,
    @JsonPropertyDescription(
            "Serves metrics to those who have no token, as the chart's PodMonitor needs.")
        @Default("true")
        boolean openMetrics,
    @JsonPropertyDescription(
            "Gives the read token cuda-ipc and ucx handles, by which it could also write.")
        @Default("false")
        boolean trustReaders,
    @JsonPropertyDescription(
            "What becomes of the store's disks when it is deleted, or loses `persistence`.")
        @Default("Retain")
        DiskPolicy diskPolicy,
    @JsonPropertyDescription(
            "Starts on the disks that a deleted store of this name left, by their `torchstore.io/id` label.")
        @Pattern("^[0-9a-z]{8}$")
        @Size(max = 8)
        @Nullable String restoreFrom,
    @JsonPropertyDescription("Names of Secrets for pulling the images.")
        @Nullable List<String> imagePullSecrets) {

  public enum DiskPolicy {
    @JsonProperty("Retain")
    RETAIN,
    @JsonProperty("Delete")
    DELETE
  }

  public record Tls(
      @JsonPropertyDescription(
              "A Secret with `tls.crt`, `tls.key` and `ca.crt`, as cert-manager writes it.")
          @Required
          @Size(min = 1, max = 253)
          String secretName) {}

  @JsonInclude(JsonInclude.Include.NON_DEFAULT)
  public record Network(
      @JsonPropertyDescription(
              "Makes a NetworkPolicy that closes every port but HTTP to other namespaces.")
          @Default("true")
          boolean enabled,
      @JsonPropertyDescription("Further clients, as in a NetworkPolicy's `from`.")
          @Nullable List<NetworkPolicyPeer> clients) {}

  /** Pieces on disk are of no use without the catalog, so controllers have disks if volumes do. */
  public Optional<Persistence> controllerDisks() {
    return Optional.ofNullable(controller.persistence())
        .or(() ->
            Optional.ofNullable(volumes.persistence())
                .map(disks -> new Persistence(new Quantity("4Gi"), disks.storageClassName())));
  }
}
