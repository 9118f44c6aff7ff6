package io.torchstore.operator.resource;

import com.fasterxml.jackson.annotation.JsonInclude;
import com.fasterxml.jackson.annotation.JsonPropertyDescription;
import com.fasterxml.jackson.databind.node.ObjectNode;
import io.fabric8.crd.generator.annotation.SchemaFrom;
import io.fabric8.generator.annotation.Default;
import io.fabric8.generator.annotation.ValidationRule;
import io.fabric8.kubernetes.api.model.Affinity;
import io.fabric8.kubernetes.api.model.Toleration;
import java.util.List;
import java.util.Map;
import org.jspecify.annotations.Nullable;

/** A store's controllers. */
@JsonInclude(JsonInclude.Include.NON_DEFAULT)
public record ControllerSpec(
    @JsonPropertyDescription(
            "1, 3, 5 or 7. To change it to or from 1, the controllers need claims.")
        @Default("3")
        @ValidationRule(
            value = "self in [1, 3, 5, 7]",
            message =
                "controllers decide by majority, so their number must be odd: choose 1, 3, 5 or 7")
        int replicas,
    @JsonPropertyDescription(
            "Keeps the catalog on claims. If volumes have claims, it is 4Gi of their class by default.")
        @Nullable Persistence persistence,
    @Nullable String image,
    @Nullable Resources resources,
    @Nullable Map<String, String> nodeSelector,
    @Nullable List<Toleration> tolerations,
    @SchemaFrom(type = Affinity.class) @Nullable Map<String, Object> affinity,
    @Nullable String priorityClassName,
    @Nullable List<String> extraArgs,
    @SchemaFrom(type = ObjectNode.class) @Nullable Map<String, Object> podTemplate)
    implements PodOptions {}
