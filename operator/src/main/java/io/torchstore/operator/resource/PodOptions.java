package io.torchstore.operator.resource;

import com.fasterxml.jackson.annotation.JsonPropertyDescription;
import io.fabric8.generator.annotation.Pattern;
import io.fabric8.kubernetes.api.model.Quantity;
import io.fabric8.kubernetes.api.model.Toleration;
import java.util.List;
import java.util.Map;
import org.jspecify.annotations.Nullable;

/** The fields that controllers and volumes share. */
public interface PodOptions {
  @JsonPropertyDescription("By default, the one that the chart names.")
  @Pattern("^\\S+$")
  @Nullable String image();

  @JsonPropertyDescription("Each request or limit given here takes the place of the operator's.")
  @Nullable Resources resources();

  @JsonPropertyDescription("As in a pod.")
  @Nullable Map<String, String> nodeSelector();

  @JsonPropertyDescription("As in a pod.")
  @Nullable List<Toleration> tolerations();

  /** Not typed, since the schema allows numbers that would keep every store from being read. */
  @JsonPropertyDescription("As in a pod. By default the pods prefer different nodes.")
  @Nullable Map<String, Object> affinity();

  @JsonPropertyDescription("As in a pod.")
  @Nullable String priorityClassName();

  @JsonPropertyDescription(
      "Further options of the `torchstore` command, such as `--log-format=json`.")
  @Nullable List<String> extraArgs();

  @JsonPropertyDescription(
      "A pod's `metadata` and `spec`, laid over the operator's. The container is named `torchstore`.")
  @Nullable Map<String, Object> podTemplate();

  record Resources(
      @Nullable Map<String, Quantity> requests, @Nullable Map<String, Quantity> limits) {}
}
