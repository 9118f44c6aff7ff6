package io.torchstore.controller.placement;

import static io.torchstore.wire.ErrorCode.INVALID_INPUT;
import static io.torchstore.wire.ErrorCode.TRANSPORT_UNAVAILABLE;
import static io.torchstore.wire.ErrorCode.UNAVAILABLE;
import static org.assertj.core.api.Assertions.assertThat;
import static org.assertj.core.api.Assertions.catchThrowableOfType;

import io.torchstore.protocol.StoreException;
import io.torchstore.wire.ErrorCode;
import java.util.List;
import java.util.Map;
import java.util.Set;
import org.assertj.core.api.ThrowableAssert.ThrowingCallable;
import org.junit.jupiter.api.Test;

class PlacementTest {
  private static final Pool NEAR_HOST = new Pool("near", "");
  private static final Pool OWN_GPU = new Pool("near", "gpu0");
  private static final Pool OTHER_GPU = new Pool("near", "gpu1");
  private static final Pool FULLER = new Pool("fuller", "");
  private static final Pool EMPTIER = new Pool("emptier", "");
  private static final List<Pool> POOLS = List.of(FULLER, EMPTIER, NEAR_HOST, OTHER_GPU, OWN_GPU);
  private static final Set<String> LOCAL = Set.of("near");

  private static List<Pool> ranked(Hints hints) {
    return Placement.candidates(
        hints, POOLS, pool -> Map.of(EMPTIER, 3L, FULLER, 2L).getOrDefault(pool, 1L));
  }

  private static void assertRefused(ErrorCode code, ThrowingCallable call, String words) {
    StoreException refusal = catchThrowableOfType(StoreException.class, call);
    assertThat(refusal).hasMessageContaining(words);
    assertThat(refusal.code()).isEqualTo(code);
  }

  @Test
  void ownGpuComesFirstThenTheNodeThenTheEmptiestVolume() {
    assertThat(ranked(new Hints(LOCAL, "gpu0", "", "", false, false)))
        .containsExactly(OWN_GPU, NEAR_HOST, EMPTIER, FULLER);
  }

  @Test
  void gpuOfAVolumeThatIsNotLocalIsNeverUsed() {
    assertThat(ranked(new Hints(Set.of(), "gpu0", "", "", false, false)))
        .containsExactly(EMPTIER, FULLER, NEAR_HOST);
  }

  @Test
  void preferredVolumeBeatsAnEmptierOneButNotANearerOne() {
    assertThat(ranked(new Hints(LOCAL, "", "fuller", "", false, false)))
        .containsExactly(NEAR_HOST, FULLER, EMPTIER);
  }

  @Test
  void forcedChoiceRulesOutEveryOtherPlace() {
    assertThat(ranked(new Hints(LOCAL, "gpu0", "", "fuller", false, false)))
        .containsExactly(FULLER);
    assertThat(ranked(new Hints(LOCAL, "", "", "", true, false))).containsExactly(NEAR_HOST);
    assertThat(ranked(new Hints(LOCAL, "gpu0", "", "", false, true))).containsExactly(OWN_GPU);
  }

  @Test
  void forcedTransportFailsRatherThanFallsBack() {
    assertRefused(
        TRANSPORT_UNAVAILABLE,
        () -> ranked(new Hints(Set.of(), "", "", "", true, false)),
        "shm is forced");
    assertRefused(
        TRANSPORT_UNAVAILABLE,
        () -> ranked(new Hints(LOCAL, "gpu7", "", "", false, true)),
        "cuda-ipc is forced");
  }

  @Test
  void unknownVolumeIsRefusedWithThoseThatExist() {
    assertRefused(
        INVALID_INPUT,
        () -> ranked(new Hints(LOCAL, "", "", "typo", false, false)),
        "[emptier, fuller, near]");
  }

  @Test
  void storeWithoutVolumesIsUnavailable() {
    var hints = new Hints(LOCAL, "", "", "", false, false);

    assertRefused(
        UNAVAILABLE, () -> Placement.candidates(hints, List.of(), _ -> 0), "no volume yet");
  }
}
