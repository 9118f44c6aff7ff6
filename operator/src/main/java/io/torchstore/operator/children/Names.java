package io.torchstore.operator.children;

import io.fabric8.kubernetes.api.model.HasMetadata;
import io.fabric8.kubernetes.api.model.ObjectMetaBuilder;
import io.fabric8.kubernetes.api.model.PersistentVolumeClaim;
import io.fabric8.kubernetes.api.model.Pod;
import io.torchstore.operator.resource.StoreStatus;
import io.torchstore.operator.resource.TorchStore;
import java.net.URI;
import java.util.List;
import java.util.Map;
import java.util.Objects;
import java.util.TreeMap;
import java.util.stream.Collectors;
import java.util.stream.IntStream;

/** What a store's objects are called, and the labels by which they are known as its own. */
public record Names(TorchStore store) {
  public static final String OPERATOR = "torchstore-operator";
  public static final String MANAGED_BY = "app.kubernetes.io/managed-by";
  public static final String INSTANCE = "app.kubernetes.io/instance";
  public static final String ID = "torchstore.io/id";
  static final String COMPONENT = "app.kubernetes.io/component";
  static final int GRPC_PORT = 7700;
  static final int HTTP_PORT = 7701;
  static final int DATA_PORT = 7702;

  public String name() {
    return store.getMetadata().getName();
  }

  public String namespace() {
    return store.getMetadata().getNamespace();
  }

  /** Tells this store from an earlier one of its name. It is never read as a number in YAML. */
  public String id() {
    return "s" + Digest.of(store.getMetadata().getUid(), 7);
  }

  /** A restored store goes on with the claims of the one before it. */
  public String claimsId() {
    return Objects.requireNonNullElse(store.getSpec().restoreFrom(), id());
  }

  public String pod(Role role, Object suffix) {
    return "%s-%s-%s".formatted(name(), role.word, suffix);
  }

  /** A node's own name may be too long. */
  public String volumeOn(String node) {
    return pod(Role.VOLUME, Digest.of(node, 7));
  }

  public String spare() {
    return pod(Role.VOLUME, "spare");
  }

  /** How many controllers the group had when it last answered, or will begin with. */
  public int members() {
    StoreStatus status = store.getStatus();
    return status == null || status.controllers() == null
        ? store.getSpec().controller().replicas()
        : status.controllers();
  }

  /** Those that are leaving the group are among them until they have left. */
  public List<String> controllers() {
    return IntStream.range(0, Math.max(members(), store.getSpec().controller().replicas()))
        .mapToObj(member -> pod(Role.CONTROLLER, member))
        .toList();
  }

  public String claimOf(String pod) {
    return pod + "-" + claimsId();
  }

  public String all(Role role) {
    return "%s-%ss".formatted(name(), role.word);
  }

  public String tokens() {
    return name() + "-tokens";
  }

  public String clientSecret() {
    return name() + "-client";
  }

  /** Without the cluster's domain, which a pod's resolver adds. */
  String host(String service) {
    return "%s.%s.svc".formatted(service, namespace());
  }

  public String addressOf(String controller) {
    return host(controller) + ":" + GRPC_PORT;
  }

  public String address() {
    return controllers().stream().map(this::addressOf).collect(Collectors.joining(","));
  }

  public URI rest() {
    String scheme = store.getSpec().tls() == null ? "http" : "https";
    return URI.create("%s://%s:%d".formatted(scheme, host(name()), HTTP_PORT));
  }

  public Map<String, String> selector() {
    return new TreeMap<>(Map.of(MANAGED_BY, OPERATOR, INSTANCE, name(), ID, id()));
  }

  public Map<String, String> selector(Role role) {
    Map<String, String> labels = selector();
    labels.put(COMPONENT, role.word);
    return labels;
  }

  ObjectMetaBuilder metadata(String name) {
    return new ObjectMetaBuilder()
        .withName(name)
        .withNamespace(namespace())
        .addToLabels("app.kubernetes.io/name", "torchstore")
        .addToLabels(selector())
        .addNewOwnerReference()
        .withApiVersion(store.getApiVersion())
        .withKind(store.getKind())
        .withName(name())
        .withUid(store.getMetadata().getUid())
        .withController(true)
        .endOwnerReference();
  }

  public static Role roleOf(Pod pod) {
    return Role.CONTROLLER.word.equals(pod.getMetadata().getLabels().get(COMPONENT))
        ? Role.CONTROLLER
        : Role.VOLUME;
  }

  public boolean owns(HasMetadata object) {
    return object instanceof PersistentVolumeClaim
        ? object.getMetadata().getName().endsWith("-" + claimsId())
        : object.hasOwnerReferenceFor(store)
            || id().equals(object.getMetadata().getLabels().get(ID));
  }
}
