package io.torchstore.operator.resource;

import com.fasterxml.jackson.annotation.JsonPropertyDescription;
import io.fabric8.generator.annotation.Required;
import io.fabric8.generator.annotation.ValidationRule;
import io.fabric8.kubernetes.api.model.Quantity;
import org.jspecify.annotations.Nullable;

/** A claim for each pod. */
public record Persistence(
    @JsonPropertyDescription("Of each claim. A claim grows if its class allows, and never shrinks.")
        @Required
        @ValidationRule(value = Sizes.RULE, message = Sizes.MESSAGE)
        Quantity size,
    @JsonPropertyDescription("For claims yet to be made. By default, the cluster's.")
        @Nullable String storageClassName) {}
