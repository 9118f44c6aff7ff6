package io.torchstore.operator.children;

import io.fabric8.kubernetes.api.model.networking.v1.NetworkPolicy;
import io.fabric8.kubernetes.api.model.networking.v1.NetworkPolicyBuilder;
import io.fabric8.kubernetes.api.model.networking.v1.NetworkPolicyIngressRuleBuilder;
import io.torchstore.operator.resource.StoreSpec;
import java.util.List;
import java.util.Objects;
import java.util.Optional;

/** A store's NetworkPolicy. */
public final class Policy {
  private Policy() {}

  public static Optional<NetworkPolicy> of(Names names) {
    StoreSpec.Network network = names.store().getSpec().networkPolicy();
    if (!network.enabled()) {
      return Optional.empty();
    }
    // Clients get every port, since UCX picks its own.
    var clients =
        new NetworkPolicyIngressRuleBuilder()
            .addNewFrom()
            .withNewNamespaceSelector()
            .addToMatchLabels("kubernetes.io/metadata.name", names.namespace())
            .endNamespaceSelector()
            .endFrom()
            .addAllToFrom(Objects.requireNonNullElse(network.clients(), List.of()));
    // The operator and Prometheus may be anywhere, and REST needs a token.
    var http =
        new NetworkPolicyIngressRuleBuilder()
            .addNewPort()
            .withProtocol("TCP")
            .withNewPort(Names.HTTP_PORT)
            .endPort();
    return Optional.of(
        new NetworkPolicyBuilder()
            .withMetadata(names.metadata(names.name()).build())
            .withNewSpec()
            .withNewPodSelector()
            .withMatchLabels(names.selector())
            .endPodSelector()
            .withPolicyTypes("Ingress")
            .withIngress(clients.build(), http.build())
            .endSpec()
            .build());
  }
}
