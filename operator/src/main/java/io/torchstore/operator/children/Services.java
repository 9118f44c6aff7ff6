package io.torchstore.operator.children;

import io.fabric8.kubernetes.api.model.Service;
import io.fabric8.kubernetes.api.model.ServiceBuilder;
import io.fabric8.kubernetes.api.model.ServicePort;
import io.fabric8.kubernetes.api.model.ServicePortBuilder;
import io.fabric8.kubernetes.api.model.ServiceSpecBuilder;
import java.util.ArrayList;
import java.util.List;
import java.util.Map;

/** A store's Services. */
public final class Services {
  private Services() {}

  public static List<Service> of(Names names) {
    var all = new ArrayList<Service>();
    all.add(
        service(names, names.name(), names.selector(Role.CONTROLLER), new ServiceSpecBuilder()));
    // An address of each member's own outlives its pod, so nobody waits for a DNS cache to expire.
    for (String controller : names.controllers()) {
      Map<String, String> one = names.selector();
      one.put(Pods.POD_NAME, controller);
      all.add(
          service(
              names, controller, one, new ServiceSpecBuilder().withPublishNotReadyAddresses(true)));
    }
    var headless =
        new ServiceSpecBuilder().withClusterIP("None").withPublishNotReadyAddresses(true);
    all.add(service(names, names.all(Role.VOLUME), names.selector(Role.VOLUME), headless));
    return all;
  }

  public static boolean isOfAController(Service service) {
    return !service.getMetadata().getOwnerReferences().isEmpty()
        && service.getSpec().getSelector().containsKey(Pods.POD_NAME);
  }

  private static Service service(
      Names names, String name, Map<String, String> selector, ServiceSpecBuilder spec) {
    spec.withType("ClusterIP")
        .withSelector(selector)
        .withPorts(port("grpc", Names.GRPC_PORT), port("http", Names.HTTP_PORT));
    return new ServiceBuilder()
        .withMetadata(names.metadata(name).build())
        .withSpec(spec.build())
        .build();
  }

  private static ServicePort port(String name, int number) {
    return new ServicePortBuilder()
        .withName(name)
        .withProtocol("TCP")
        .withPort(number)
        .withNewTargetPort(number)
        .build();
  }
}
