package io.torchstore.operator.children;

import static org.assertj.core.api.Assertions.assertThat;
import static org.assertj.core.api.Assertions.assertThatThrownBy;

import io.fabric8.kubernetes.api.model.Container;
import io.fabric8.kubernetes.api.model.EnvVar;
import io.fabric8.kubernetes.api.model.Pod;
import io.fabric8.kubernetes.api.model.Quantity;
import io.torchstore.operator.Stores;
import java.util.List;
import java.util.Map;
import java.util.Optional;
import org.junit.jupiter.api.Test;

class PodsTest {
  private static Pod volume(String fields) {
    return VolumePod.of(
        Stores.of("volumes: {" + fields + "}"), Stores.IMAGES, "s-volume-0", Optional.empty());
  }

  private static Container container(Pod pod) {
    return pod.getSpec().getContainers().getFirst();
  }

  private static String revision(String fields) {
    return volume(fields).getMetadata().getAnnotations().get(Pods.REVISION);
  }

  @Test
  void onlyWhatIsInAPodMakesItOutdated() {
    assertThat(revision("replicas: 9")).isEqualTo(revision(""));
    assertThat(revision("memory: 2048Mi")).isEqualTo(revision(""));
    assertThat(revision("nodeSelector: {a: b, c: d}"))
        .isEqualTo(revision("nodeSelector: {c: d, a: b}"));
    assertThat(revision("memory: 3Gi")).isNotEqualTo(revision(""));
  }

  @Test
  void memoryLimitCoversTheArenasAndFollowsALargerRequest() {
    assertThat(container(volume("memory: 64Gi")).getResources().getLimits())
        .containsEntry("memory", new Quantity("66816Mi"));
    assertThat(container(volume("resources: {requests: {memory: 9Gi}}")).getResources().getLimits())
        .containsEntry("memory", new Quantity("9Gi"));
    assertThatThrownBy(() -> volume("resources: {limits: {memory: 2Gi}}"))
        .hasMessageContaining("raise it to 3080Mi");
  }

  @Test
  void memoryLimitGrowsWithTheDevices() {
    Map.of(
            "gpu: {mode: Exclusive, memory: 1Gi}", 1024,
            "gpu: {mode: Exclusive, memory: 1Gi, count: 4}", 1792,
            "gpu: {mode: Shared, memory: 1Gi, devices: [0, 1]}", 1280,
            "gpu: {mode: Shared, memory: 1Gi}", 2816,
            "rdma: {resource: rdma/hca}", 2048)
        .forEach((fields, more) ->
            assertThat(container(volume(fields)).getResources().getLimits())
                .containsEntry("memory", new Quantity(3080 + more + "Mi")));
  }

  @Test
  void valueThatYamlOrKubernetesWouldMisreadIsRefused() {
    assertThatThrownBy(() -> volume("resources: {requests: {memory: 512m}}"))
        .hasMessageContainingAll("memory: 512m", "512Mi");
    assertThatThrownBy(() -> volume("resources: {limits: {ephemeral-storage: 8}}"))
        .hasMessageContaining("8Gi");
    for (String bare : List.of("1.10", "123", "false")) {
      assertThatThrownBy(() -> volume("podTemplate: {metadata: {labels: {v: %s}}}".formatted(bare)))
          .hasMessageContaining("quotes around the value of metadata.labels.v");
    }
    String numbers =
        "podTemplate: {spec: {containers: [{name: torchstore, resources: {limits: {cpu: 2}},"
            + " livenessProbe: {httpGet: {port: 7701}}}]}}";
    assertThat(container(volume(numbers)).getResources().getLimits())
        .containsEntry("cpu", new Quantity("2"));
  }

  @Test
  void templateMergesByNameAndCannotDisownThePod() {
    Pod pod =
        volume(
            """
            podTemplate: {
              metadata: {name: other, ownerReferences: null, labels: {team: a, torchstore.io/id: x}},
              spec: {affinity: null, containers: [
                {name: torchstore, env: [{name: POD_IP, value: a, valueFrom: null}, {name: B, value: b}]},
                {name: sidecar}]}}
            """);

    assertThat(pod.getMetadata().getName()).isEqualTo("s-volume-0");
    assertThat(pod.getMetadata().getOwnerReferences()).hasSize(1);
    assertThat(pod.getMetadata().getLabels())
        .containsEntry("team", "a")
        .containsAllEntriesOf(Stores.of("").selector());
    assertThat(pod.getSpec().getAffinity()).isNull();
    assertThat(pod.getSpec().getContainers())
        .extracting(Container::getName)
        .containsExactly("torchstore", "sidecar");
    assertThat(container(pod).getArgs()).isEqualTo(container(volume("")).getArgs());
    assertThat(container(pod).getEnv())
        .contains(new EnvVar("POD_IP", "a", null), new EnvVar("B", "b", null))
        .hasSize(container(volume("")).getEnv().size() + 1);
  }

  @Test
  void optInsAddOnlyWhatTheyNeed() {
    Pod shared = volume("gpu: {mode: Shared, memory: 1Gi}");
    assertThat(container(shared).getResources().getLimits()).containsOnlyKeys("memory");
    assertThat(container(shared).getEnv())
        .contains(new EnvVar("NVIDIA_VISIBLE_DEVICES", "all", null));
    Pod exclusive = volume("gpu: {mode: Exclusive, memory: 1Gi}, rdma: {resource: rdma/hca}");
    assertThat(container(exclusive).getEnv())
        .extracting(EnvVar::getName)
        .doesNotContain("NVIDIA_VISIBLE_DEVICES");
    for (Pod pod : List.of(shared, exclusive)) {
      assertThat(pod.getSpec().getVolumes()).isEqualTo(volume("").getSpec().getVolumes());
      assertThat(container(pod).getSecurityContext()).isEqualTo(Pods.confined().build());
    }
  }
}
