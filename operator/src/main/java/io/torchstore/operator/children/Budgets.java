package io.torchstore.operator.children;

import io.fabric8.kubernetes.api.model.policy.v1.PodDisruptionBudget;
import io.fabric8.kubernetes.api.model.policy.v1.PodDisruptionBudgetBuilder;
import io.torchstore.operator.resource.StoreSpec;
import java.util.List;

/** Lets one controller and one volume be evicted at a time. */
public final class Budgets {
  private Budgets() {}

  public static List<PodDisruptionBudget> of(Names names, int volumes) {
    StoreSpec spec = names.store().getSpec();
    int controllers = names.controllers().size();
    boolean holdsTheOnlyCatalog = controllers == 1 && spec.controllerDisks().isEmpty();
    return List.of(
        budget(names, Role.CONTROLLER, holdsTheOnlyCatalog ? 1 : controllers - 1),
        budget(names, Role.VOLUME, Math.max(0, volumes - 1)));
  }

  /** maxUnavailable would be counted from the store's scale, which is that of its volumes. */
  private static PodDisruptionBudget budget(Names names, Role role, int available) {
    return new PodDisruptionBudgetBuilder()
        .withMetadata(names.metadata(names.all(role)).build())
        .withNewSpec()
        .withNewMinAvailable(available)
        .withUnhealthyPodEvictionPolicy("AlwaysAllow")
        .withNewSelector()
        .withMatchLabels(names.selector(role))
        .endSelector()
        .endSpec()
        .build();
  }
}
