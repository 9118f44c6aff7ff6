package io.torchstore.operator.plan;

import static org.assertj.core.api.Assertions.assertThat;

import io.fabric8.kubernetes.api.model.PersistentVolumeClaim;
import io.fabric8.kubernetes.api.model.PersistentVolumeClaimBuilder;
import io.fabric8.kubernetes.api.model.Pod;
import io.fabric8.kubernetes.api.model.PodStatusBuilder;
import io.fabric8.kubernetes.client.utils.Serialization;
import io.torchstore.operator.Stores;
import io.torchstore.operator.admin.Report;
import io.torchstore.operator.children.ControllerPod;
import io.torchstore.operator.children.Names;
import io.torchstore.operator.children.Role;
import io.torchstore.operator.children.VolumePod;
import io.torchstore.operator.resource.StoreStatus;
import java.util.ArrayList;
import java.util.List;
import java.util.Map;
import java.util.Optional;
import java.util.TreeMap;
import org.junit.jupiter.api.Test;

/** Each test has a store that runs as one spec says, and asks what another would do to it. */
class RolloutPlanTest {
  private static final String THREE = "volumes: {replicas: 2}";
  private static final String FIVE = THREE + ", controller: {replicas: 5}";

  private final Map<String, Pod> pods = new TreeMap<>();
  private final Map<String, String> states = new TreeMap<>();
  private final List<Report.Controller> controllers = new ArrayList<>();
  private int replication;
  private int recorded;

  /** Controller 0 leads. */
  private void running(String spec) {
    Names names = Stores.of(spec);
    controllers.clear();
    recorded = names.controllers().size();
    replication = names.store().getSpec().replication();
    for (PodSlot slot :
        PodInventory.of(names, Stores.IMAGES, List.of(), List.of(), Optional.empty()).slots()) {
      pods.put(slot.name(), slot.wanted().orElseThrow());
      setReady(slot.name(), "True");
      if (slot.role() == Role.VOLUME) {
        states.put(slot.name(), "UP");
      } else {
        controllers.add(
            new Report.Controller(
                names.addressOf(slot.name()), controllers.isEmpty() ? "LEADER" : "FOLLOWER"));
      }
    }
  }

  private void setReady(String pod, String status) {
    pods.get(pod)
        .setStatus(
            new PodStatusBuilder()
                .withPhase("Running")
                .addNewCondition()
                .withType("Ready")
                .withStatus(status)
                .endCondition()
                .build());
  }

  /** With the group's size in its status, as the last pass has left it. */
  private Names names(String spec) {
    Names names = Stores.of(spec);
    names.store().setStatus(Serialization.unmarshal("controllers: " + recorded, StoreStatus.class));
    return names;
  }

  private PodInventory inventory(String spec) {
    var store = new Report.Store("id", 1, 0, states.size(), 0, 0, replication, 0, controllers);
    List<Report.Volume> volumes =
        states.entrySet().stream()
            .map(each ->
                new Report.Volume(each.getKey(), each.getValue(), null, false, 1, List.of()))
            .toList();
    return PodInventory.of(
        names(spec),
        Stores.IMAGES,
        List.copyOf(pods.values()),
        List.of(),
        Optional.of(new Report(store, volumes)));
  }

  private List<String> steps(String spec) {
    return RolloutPlan.of(inventory(spec)).steps().stream()
        .map(step -> step.action() + " " + step.slot().name())
        .toList();
  }

  @Test
  void surplusVolumesAreDrainedTogetherAndEachGoesOnlyOnceItIsEmpty() {
    running("volumes: {replicas: 3}");
    assertThat(steps("")).containsExactly("DRAIN s-volume-1", "DRAIN s-volume-2");
    states.putAll(Map.of("s-volume-1", "DRAINING", "s-volume-2", "DRAINED"));
    assertThat(steps("")).containsExactly("REMOVE s-volume-2");
  }

  @Test
  void nothingThatServesIsTakenWhileAnotherPodIsDown() {
    running("volumes: {replicas: 2}");
    states.put("s-volume-1", "AWAY");
    assertThat(steps("keepVersions: 3, volumes: {replicas: 2, memory: 3Gi}")).isEmpty();
  }

  @Test
  void leaderIsReplacedAfterItsFollowers() {
    running("");
    for (String next : List.of("s-controller-1", "s-controller-2", "s-controller-0")) {
      assertThat(steps("keepVersions: 3")).containsExactly("REMOVE " + next);
      pods.put(next, ControllerPod.of(Stores.of("keepVersions: 3"), Stores.IMAGES, next));
      setReady(next, "True");
    }
    assertThat(steps("keepVersions: 3")).isEmpty();
  }

  private void replace(String controller, String spec, String isReady) {
    pods.put(controller, ControllerPod.of(names(spec), Stores.IMAGES, controller));
    setReady(controller, isReady);
  }

  @Test
  void groupGrowsOnceEveryMemberKnowsTheNewOnes() {
    running(THREE);
    assertThat(steps(FIVE)).containsExactly("CREATE s-controller-3", "CREATE s-controller-4");
    replace("s-controller-3", FIVE, "False");
    replace("s-controller-4", FIVE, "False");
    assertThat(steps(THREE)).containsExactly("REMOVE s-controller-3", "REMOVE s-controller-4");
    for (String next : List.of("s-controller-1", "s-controller-2", "s-controller-0")) {
      assertThat(steps(FIVE)).containsExactly("REMOVE " + next);
      replace(next, FIVE, "True");
    }
    assertThat(steps(FIVE)).containsExactly("RESIZE s-controller-4");
  }

  @Test
  void controllersLeaveTheGroupBeforeTheirPodsGoOrAnyOtherForgetsThem() {
    running(FIVE);
    setReady("s-controller-4", "False");
    assertThat(steps(THREE)).containsExactly("RESIZE s-controller-2");
    assertThat(inventory(THREE).slots()).noneMatch(PodSlot::isOutdated);

    recorded = 3;
    assertThat(steps(THREE)).containsExactly("RESIZE s-controller-2");
    recorded = 5;
    controllers.subList(3, 5).clear();
    assertThat(steps(THREE)).isEmpty();
    recorded = 3;
    assertThat(steps(THREE)).containsExactly("REMOVE s-controller-3", "REMOVE s-controller-4");
  }

  @Test
  void controllersLearnALowerReplicationBeforeItsVolumesGo() {
    running("replication: 2, volumes: {replicas: 2}");
    assertThat(steps("")).containsExactly("REMOVE s-controller-1");

    Pod spare = VolumePod.spare(Stores.of("volumes: {memory: 3Gi}"), Stores.IMAGES);
    pods.put("s-volume-spare", spare);
    setReady("s-volume-spare", "True");
    states.put("s-volume-spare", "UP");
    assertThat(steps("volumes: {memory: 3Gi}")).containsExactly("REMOVE s-controller-1");
  }

  @Test
  void disksWithKeysOnThemAreGivenUpOnlyWhenTheSpecAllowsIt() {
    running("volumes: {replicas: 2, persistence: {size: 1Gi}}");
    RolloutPlan held = RolloutPlan.of(inventory("volumes: {replicas: 2}"));
    assertThat(held.steps()).isEmpty();
    assertThat(held.obstacle().orElseThrow().message()).contains("diskPolicy");
    assertThat(steps("diskPolicy: Delete, volumes: {replicas: 2}"))
        .containsExactly("DRAIN s-volume-0");
  }

  @Test
  void volumeThatIsDownKeepsItsClaimWhenPersistenceIsRemoved() {
    running("volumes: {replicas: 2, persistence: {size: 1Gi}}");
    setReady("s-volume-0", "False");
    states.put("s-volume-0", "AWAY");

    RolloutPlan held = RolloutPlan.of(inventory("volumes: {replicas: 2}"));

    assertThat(held.steps()).isEmpty();
    assertThat(held.obstacle().orElseThrow().reason()).isEqualTo("WouldLoseData");
    assertThat(steps("diskPolicy: Delete, volumes: {replicas: 2}"))
        .containsExactly("REMOVE s-volume-0");
    states.remove("s-volume-0");
    assertThat(steps("volumes: {replicas: 2}")).containsExactly("REMOVE s-volume-0");
  }

  @Test
  void spareComesOnlyWhenTheOthersAreTooFew() {
    running("replication: 2, volumes: {replicas: 3}");
    assertThat(steps("replication: 2, volumes: {replicas: 3, memory: 3Gi}"))
        .containsExactly("DRAIN s-volume-0");
    pods.get("s-volume-0").getMetadata().setDeletionTimestamp("now");
    assertThat(steps("replication: 2, volumes: {replicas: 3}")).isEmpty();
    pods.get("s-volume-1").getMetadata().setDeletionTimestamp("now");
    assertThat(steps("replication: 2, volumes: {replicas: 3}"))
        .containsExactly("CREATE s-volume-spare");
  }

  @Test
  void onlyItsOwnDrainIsCancelled() {
    running("volumes: {replicas: 3}");
    states.putAll(Map.of("s-volume-0", "DRAINING", "s-volume-1", "DRAINING"));
    pods.get("s-volume-1").getMetadata().getAnnotations().put(PodSlot.DRAINING, "true");
    assertThat(steps("volumes: {replicas: 3}")).containsExactly("UNDRAIN s-volume-1");
  }

  @Test
  void twoUnreadyControllersKeepTheirFoldersUnlessThoseAreClaims() {
    for (String disks : List.of("", "controller: {persistence: {size: 1Gi}}, ")) {
      running(disks + "keepVersions: 2");
      setReady("s-controller-1", "False");
      assertThat(steps(disks + "keepVersions: 3")).containsExactly("REMOVE s-controller-1");
      setReady("s-controller-2", "False");
      assertThat(steps(disks + "keepVersions: 3")).hasSize(disks.isEmpty() ? 0 : 2);
    }
  }

  @Test
  void podThatTheKubeletEndedIsReplaced() {
    running("");
    pods.get("s-volume-0").setStatus(new PodStatusBuilder().withPhase("Failed").build());
    assertThat(steps("")).containsExactly("REMOVE s-volume-0");
  }

  @Test
  void claimOfASurplusVolumeStaysUntilTheStoreHasForgottenIt() {
    String one = "volumes: {persistence: {size: 1Gi}}";
    running("volumes: {replicas: 2, persistence: {size: 1Gi}}");
    PersistentVolumeClaim claim =
        new PersistentVolumeClaimBuilder()
            .withNewMetadata()
            .withName(Stores.of("").claimOf("s-volume-1"))
            .endMetadata()
            .withNewStatus()
            .withPhase("Bound")
            .endStatus()
            .build();
    states.put("s-volume-1", "AWAY");
    setReady("s-volume-1", "False");
    assertThat(steps(one)).isEmpty();
    pods.remove("s-volume-1");
    assertThat(inventory(one).isDoneWith(claim)).isFalse();
    states.remove("s-volume-1");
    assertThat(inventory(one).isDoneWith(claim)).isTrue();
  }
}
