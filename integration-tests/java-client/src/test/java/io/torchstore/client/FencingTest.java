package io.torchstore.client;

import static io.torchstore.client.Tensors.assertSame;
import static io.torchstore.client.Tensors.at;
import static io.torchstore.client.Tensors.fails;
import static java.nio.charset.StandardCharsets.UTF_8;
import static org.assertj.core.api.Assertions.assertThat;

import com.google.common.collect.ObjectArrays;
import io.torchstore.client.TorchStoreException.Kind;
import java.time.Duration;
import java.util.UUID;
import org.junit.jupiter.api.AutoClose;
import org.junit.jupiter.api.Tag;
import org.junit.jupiter.api.Test;

/** Which runs and starts may put, as this process and as others. */
class FencingTest {
  private static final String DIES = "dies";
  private static final PutOptions LONE = PutOptions.DEFAULT;

  private final String space = UUID.randomUUID().toString();
  @AutoClose private final TorchStore store = connect();
  @AutoClose private final Tensors tensors = new Tensors(false);
  private final Tensor value = tensors.floats(1);

  /** Takes the store's name, a step, and maybe a rank of two and its start or that it dies. */
  static final class Writer {
    void main(String[] arguments) {
      PutOptions options = arguments.length > 2 ? rank(Integer.parseInt(arguments[2])) : LONE;
      boolean dies = arguments.length > 3 && arguments[3].equals(DIES);
      options = arguments.length > 3 && !dies ? options.withStart(arguments[3]) : options;
      options = options.withStep(Long.parseLong(arguments[1]));
      try (var store = TorchStore.builder().storeName(arguments[0]).connect();
          var tensors = new Tensors(false)) {
        Tensor two = tensors.floats(2);
        store.put(
            "k", arguments.length > 2 ? half(two, Integer.parseInt(arguments[2])) : two, options);
        if (dies) {
          Runtime.getRuntime().halt(0);
        }
      }
    }
  }

  private TorchStore connect() {
    return Server.LARGE.client().storeName(space).connect();
  }

  private static PutOptions rank(int rank) {
    return LONE.withWriters(new Ranks("job", rank, 2));
  }

  private static Shard half(Tensor one, int rank) {
    return Shard.of(one, at(rank), at(2));
  }

  private void putInANewProcess(String... arguments) throws Exception {
    String[] line =
        ObjectArrays.concat(new String[] {Writer.class.getName(), space}, arguments, String.class);
    Process writer = Programs.start(Server.LARGE, line);
    String said = new String(writer.getInputStream().readAllBytes(), UTF_8);
    assertThat(writer.waitFor()).as(said).isZero();
  }

  private long newestStep() {
    return store.describe("k").version().step().orElseThrow();
  }

  @Test
  void aStepMayRepeatAndGoesBackOnlyInARollback() {
    store.put("k", value, LONE.withStep(9));
    store.put("k", value, LONE.withStep(9));
    try (TorchStore sameProcess = connect()) {
      TorchStoreException refusal =
          fails(Kind.SUPERSEDED, () -> sameProcess.put("k", value, LONE.withStep(6)));
      assertThat(refusal).hasMessageContaining("step 6 would follow step 9");
      assertThat(refusal.retryable()).isFalse();
    }
    assertThat(newestStep()).isEqualTo(9);

    store.put("k", value, LONE.withStep(6).withRollback(true));
    store.put("k", value, LONE.withStep(7));
    assertThat(newestStep()).isEqualTo(7);
  }

  @Test
  void aLoneTrainerCannotPublishOverItsSuccessor() throws Exception {
    store.put("k", value, LONE.withStep(9));
    putInANewProcess("6");
    fails(Kind.SUPERSEDED, () -> store.put("k", value, LONE.withStep(10)));
    assertThat(newestStep()).isEqualTo(6);

    store.put("k", value);
    assertSame(store.get("k", tensors.arena), value);
  }

  @Test
  void putsInTurnAreNeverRefusedForTheirOrder() throws Exception {
    Tensor large = tensors.zeros(DType.UINT8, 1 << 16);
    store.put("k", large, LONE.withStep(0));
    // Its request to open waits in the store's socket, and would take the run back to step 1.
    PutOptions late = LONE.withStep(1).withRollback(true).withTimeout(Duration.ofNanos(1));
    try (var _ = Server.LARGE.suspended()) {
      fails(Kind.DEADLINE_EXCEEDED, () -> store.put("k", large, late));
    }
    for (int step = 2; step < 50; step++) {
      store.put("k", step % 2 == 0 ? large : value, LONE.withStep(step));
      assertThat(newestStep()).isEqualTo(step);
      store.put("k", value);
    }
  }

  @Test
  void aRankWhoseProcessBeginsAfterAnothersPutJoinsItsVersion() throws Exception {
    store.put("k", half(value, 0), rank(0).withStep(1));
    putInANewProcess("1", "1");
    assertSame(store.get("k", tensors.arena), tensors.floats(1, 2));
  }

  @Test
  void aRankWhoseFirstPutWasRefusedIsStillOfItsRun() throws Exception {
    Tensor huge = value.view(0, at(1L << 40), at(0));
    fails(Kind.STORE_FULL, () -> store.put("k", huge, rank(0).withStep(1)));
    putInANewProcess("1", "1");
    store.put("k", half(value, 0), rank(0).withStep(1));
    assertSame(store.get("k", tensors.arena), tensors.floats(1, 2));
  }

  /** The controller waits 10 s for a heartbeat. */
  @Test
  @Tag("slow")
  void aJobThatIsStartedAgainInMidStepNeverCompletesTheVersionBefore() throws Exception {
    putInANewProcess("1", "0", DIES);
    putInANewProcess("1", "1");
    assertThat(store.exists("k")).isFalse();
    putInANewProcess("1", "0");
    assertThat(store.exists("k")).isTrue();
  }

  @Test
  void theRanksOfANamedStartNeedNotOverlapAndMayBeReplaced() throws Exception {
    putInANewProcess("1", "1", "first");
    store.put("k", half(value, 0), rank(0).withStart("first").withStep(1));
    assertSame(store.get("k", tensors.arena), tensors.floats(1, 2));

    store.put("k", half(value, 1), rank(1).withStart("first").withStep(2));
    store.put("k", half(value, 0), rank(0).withStart("first").withStep(2));
    assertThat(newestStep()).isEqualTo(2);
  }

  @Test
  void twoNamedStartsOfOneRunNeverFormAVersionTogether() {
    store.put("k", half(value, 0), rank(0).withStart("first").withStep(5));
    store.put("k", half(value, 1), rank(1).withStart("second").withStep(5));
    assertThat(store.exists("k")).isFalse();
    fails(
        Kind.SUPERSEDED,
        () -> store.put("k", half(value, 0), rank(0).withStart("first").withStep(5)));

    store.put("k", half(tensors.floats(2), 0), rank(0).withStart("second").withStep(5));
    assertSame(store.get("k", tensors.arena), tensors.floats(2, 1));
  }
}
