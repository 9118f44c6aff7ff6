package io.torchstore.operator.status;

import static org.assertj.core.api.Assertions.assertThat;

import io.fabric8.kubernetes.api.model.Pod;
import io.fabric8.kubernetes.api.model.PodBuilder;
import io.torchstore.operator.Stores;
import io.torchstore.operator.plan.Note;
import io.torchstore.operator.plan.PodInventory;
import java.time.Instant;
import java.util.List;
import java.util.Optional;
import java.util.Set;
import java.util.stream.Stream;
import org.junit.jupiter.api.Test;
import org.junit.jupiter.params.ParameterizedTest;
import org.junit.jupiter.params.provider.CsvSource;

class WarningsTest {
  @ParameterizedTest
  @CsvSource(
      delimiter = '|',
      value = {
        "nodeLocal: false, gpu: {mode: Shared, memory: 1Gi} | GpuUnreachable",
        "nodeLocal: true, gpu: {mode: Claim, memory: 1Gi, claimTemplateName: t} | GpuUnreachable",
        "nodeLocal: true, gpu: {mode: Shared, memory: 1Gi, devices: [0, ' 0']} | GpuNamedTwice",
        "nodeLocal: true, gpu: {mode: Shared, memory: 1Gi, devices: [0, 1]} |",
        "nodeLocal: true, gpu: {mode: Claim, memory: 1Gi, claimName: c} |"
      })
  void gpuMemoryThatWouldStayEmptyIsNamed(String volumes, String reason) {
    var inventory =
        new PodInventory(Stores.of("volumes: {" + volumes + "}"), List.of(), Optional.empty());
    assertThat(GpuWarnings.of(inventory, Set.of()).stream().map(Note::reason))
        .isEqualTo(Stream.ofNullable(reason).toList());
  }

  @Test
  void podThatOutstaysItsGracePeriodNamesItsNodeAndTheTaint() {
    Instant due = Instant.parse("2026-01-01T00:00:00Z");
    Pod pod =
        new PodBuilder()
            .withNewMetadata()
            .withName("s-controller-1")
            .withDeletionTimestamp(due.toString())
            .endMetadata()
            .withNewSpec()
            .withNodeName("gpu-7")
            .endSpec()
            .build();
    assertThat(PodFaults.ofOneThatStays(pod, due.plusSeconds(30))).isEmpty();
    assertThat(PodFaults.ofOneThatStays(pod, due.plusSeconds(90)).orElseThrow().message())
        .contains("taint node gpu-7 node.kubernetes.io/out-of-service");
  }
}
