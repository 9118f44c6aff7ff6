package io.torchstore.operator.children;

import static java.util.Objects.requireNonNullElse;

import io.fabric8.kubernetes.api.model.Affinity;
import io.fabric8.kubernetes.api.model.AffinityBuilder;
import io.fabric8.kubernetes.api.model.ContainerBuilder;
import io.fabric8.kubernetes.api.model.ObjectMetaBuilder;
import io.fabric8.kubernetes.api.model.Pod;
import io.fabric8.kubernetes.api.model.PodBuilder;
import io.fabric8.kubernetes.api.model.PodSpecBuilder;
import io.fabric8.kubernetes.api.model.Probe;
import io.fabric8.kubernetes.api.model.ProbeBuilder;
import io.fabric8.kubernetes.api.model.Quantity;
import io.fabric8.kubernetes.api.model.SecurityContextBuilder;
import io.fabric8.kubernetes.api.model.Volume;
import io.fabric8.kubernetes.api.model.VolumeBuilder;
import io.torchstore.operator.resource.PodOptions;
import io.torchstore.operator.resource.Sizes;
import io.torchstore.operator.resource.StoreSpec;
import java.util.Collections;
import java.util.List;
import java.util.Map;
import java.util.TreeMap;

/** Builds what controller and volume pods have in common. One instance makes one pod. */
public final class Pods {
  /** An annotation that differs between pods that the operator would build differently. */
  public static final String REVISION = "torchstore.io/revision";

  public static final String CONTAINER = "torchstore";
  static final String POD_NAME = "torchstore.io/pod";
  static final String DATA = "data";
  private static final long GROUP = 65_532;
  private static final String TOKENS = "/etc/torchstore/tokens";
  private static final String TLS = "/etc/torchstore/tls";
  private static final String DATA_FOLDER = "/var/lib/torchstore";

  final ObjectMetaBuilder metadata;
  final PodSpecBuilder pod = new PodSpecBuilder();
  final ContainerBuilder container = new ContainerBuilder();
  final Map<String, Quantity> requests = new TreeMap<>(Map.of("cpu", new Quantity("100m")));
  final Map<String, Quantity> limits = new TreeMap<>();
  private final Names names;
  private final Role role;
  private final String name;
  private final PodOptions options;

  Pods(Names names, Role role, String name, PodOptions options, String image, String heap) {
    this.names = names;
    this.role = role;
    this.name = name;
    this.options = options;
    metadata = names.metadata(name).addToLabels(names.selector(role)).addToLabels(POD_NAME, name);
    container
        .withName(CONTAINER)
        .withImage(requireNonNullElse(options.image(), image))
        .withArgs(role.word, "--port=" + Names.GRPC_PORT, "--http-port=" + Names.HTTP_PORT)
        .withSecurityContext(confined().build())
        .withTerminationMessagePolicy("FallbackToLogsOnError");
    port("grpc", Names.GRPC_PORT);
    port("http", Names.HTTP_PORT);
    variable("TORCHSTORE_JAVA_OPTIONS", heap + " -XX:+ExitOnOutOfMemoryError");
    mount(new VolumeBuilder().withName("tmp").withNewEmptyDir().endEmptyDir().build(), "/tmp");
    pod.withAutomountServiceAccountToken(false)
        .withEnableServiceLinks(false)
        .withNewSecurityContext()
        .withRunAsNonRoot(true)
        .withNewSeccompProfile()
        .withType("RuntimeDefault")
        .endSeccompProfile()
        .endSecurityContext();
    guard();
    probe();
    schedule();
  }

  static SecurityContextBuilder confined() {
    return new SecurityContextBuilder()
        .withAllowPrivilegeEscalation(false)
        .withReadOnlyRootFilesystem(true)
        .withNewCapabilities()
        .withDrop("ALL")
        .endCapabilities();
  }

  /** The variables let `kubectl exec` run the command's client side. */
  private void guard() {
    StoreSpec spec = names.store().getSpec();
    mountSecret("tokens", names.tokens(), TOKENS);
    container.addToArgs("--tokens=" + TOKENS);
    variable("TORCHSTORE_ADDRESS", names.address());
    variable("TORCHSTORE_TOKEN_FILE", TOKENS + "/admin");
    if (spec.openMetrics()) {
      container.addToArgs("--open-metrics");
    }
    if (spec.trustReaders()) {
      container.addToArgs("--trust-readers");
    }
    if (spec.tls() != null) {
      mountSecret("tls", spec.tls().secretName(), TLS);
      container.addToArgs("--tls-cert=" + TLS + "/tls.crt", "--tls-key=" + TLS + "/tls.key");
      variable("TORCHSTORE_CA", TLS + "/ca.crt");
      metadata.addToLabels("torchstore.io/scheme", "https");
    }
    requireNonNullElse(spec.imagePullSecrets(), List.<String>of())
        .forEach(pod::addNewImagePullSecret);
  }

  /** A restart empties a volume's memory, so a busy one is given a long time to answer. */
  private void probe() {
    container
        .withStartupProbe(probe("liveness", 2, 150))
        .withLivenessProbe(probe("liveness", 20, 6))
        .withReadinessProbe(probe("readiness", 3, 10));
  }

  private Probe probe(String group, int periodSeconds, int failures) {
    return new ProbeBuilder()
        .withNewHttpGet()
        .withPath("/actuator/health/" + group)
        .withNewPort("http")
        .withScheme(names.store().getSpec().tls() == null ? "HTTP" : "HTTPS")
        .endHttpGet()
        .withPeriodSeconds(periodSeconds)
        .withTimeoutSeconds(10)
        .withFailureThreshold(failures)
        .build();
  }

  private void schedule() {
    Affinity apart =
        new AffinityBuilder()
            .withNewPodAntiAffinity()
            .addNewPreferredDuringSchedulingIgnoredDuringExecution()
            .withWeight(100)
            .withNewPodAffinityTerm()
            .withTopologyKey("kubernetes.io/hostname")
            .withNewLabelSelector()
            .withMatchLabels(names.selector(role))
            .endLabelSelector()
            .endPodAffinityTerm()
            .endPreferredDuringSchedulingIgnoredDuringExecution()
            .endPodAntiAffinity()
            .build();
    pod.withNodeSelector(options.nodeSelector())
        .withTolerations(options.tolerations())
        .withAffinity(
            options.affinity() == null
                ? apart
                : Template.read(options.affinity(), Affinity.class, "affinity", role))
        .withPriorityClassName(options.priorityClassName());
  }

  void port(String name, int number) {
    container.addNewPort().withName(name).withContainerPort(number).endPort();
  }

  void variable(String name, String value) {
    container.addNewEnv().withName(name).withValue(value).endEnv();
  }

  void mount(Volume volume, String path) {
    pod.addToVolumes(volume);
    container.addNewVolumeMount().withName(volume.getName()).withMountPath(path).endVolumeMount();
  }

  private void mountSecret(String name, String secret, String path) {
    mount(
        new VolumeBuilder()
            .withName(name)
            .withNewSecret()
            .withSecretName(secret)
            .endSecret()
            .build(),
        path);
  }

  /** Without a claim the folder lasts as long as the pod. */
  void dataFolder(boolean onClaim) {
    var volume = new VolumeBuilder().withName(DATA);
    if (onClaim) {
      volume
          .withNewPersistentVolumeClaim()
          .withClaimName(names.claimOf(name))
          .endPersistentVolumeClaim();
      pod.editSecurityContext()
          .withFsGroup(GROUP)
          .withFsGroupChangePolicy("OnRootMismatch")
          .endSecurityContext();
    } else {
      volume.withNewEmptyDir().endEmptyDir();
    }
    mount(volume.build(), DATA_FOLDER);
    container.addToArgs("--data-dir=" + DATA_FOLDER);
  }

  Pod build() {
    if (options.resources() != null) {
      resources(options.resources());
    }
    container.addAllToArgs(requireNonNullElse(options.extraArgs(), List.of()));
    container.editOrNewResources().withRequests(requests).withLimits(limits).endResources();
    Pod own =
        new PodBuilder()
            .withMetadata(metadata.build())
            .withSpec(pod.withContainers(container.build()).build())
            .build();
    Pod built = Template.over(own, requireNonNullElse(options.podTemplate(), Map.of()), role);
    built.getMetadata().getAnnotations().put(REVISION, Digest.of(Template.canonical(built), 16));
    return built;
  }

  /** A request may not pass its limit, so each of the operator's own makes way for the user's. */
  private void resources(PodOptions.Resources given) {
    Map<String, Quantity> givenRequests = requireNonNullElse(given.requests(), Map.of());
    Map<String, Quantity> givenLimits = requireNonNullElse(given.limits(), Map.of());
    try {
      givenRequests.forEach(this::checkUnit);
      givenLimits.forEach(this::checkUnit);
      givenRequests.forEach((resource, request) ->
          limits.computeIfPresent(
              resource, (_, limit) -> Collections.max(List.of(limit, request))));
      givenLimits.forEach((resource, limit) ->
          requests.computeIfPresent(
              resource, (_, request) -> Collections.min(List.of(limit, request))));
    } catch (IllegalArgumentException | ArithmeticException malformed) {
      throw new InvalidSpec(
          "the %s's resources have a value that is no quantity: %s"
              .formatted(role.word, malformed.getMessage()));
    }
    requests.putAll(givenRequests);
    limits.putAll(givenLimits);
  }

  /** Kubernetes takes 8 for bytes, and 512m for half of one. */
  private void checkUnit(String resource, Quantity amount) {
    if (List.of("memory", "ephemeral-storage").contains(resource)
        && amount.getNumericalAmount().signum() > 0
        && Sizes.bytes(amount) < 1 << 20) {
      throw new InvalidSpec(
          "the %s's resources have %s: %s, which is under 1Mi. Write a size such as 512Mi or 8Gi."
              .formatted(role.word, resource, amount));
    }
  }
}
