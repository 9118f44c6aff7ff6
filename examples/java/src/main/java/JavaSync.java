// Two trainer ranks publish the rows of a weight, and an inference rank loads half its columns.
// With a store from `./torchstore serve`, run this from the root of the clone:
//
//   export JAVA_HOME=$(cli/src/dist/bin/find-java javac)
//   ./mvnw install -Dmaven.test.skip --projects client-java --also-make
//   ./mvnw package --file examples/java
//   TORCHSTORE_ADDRESS=localhost:7700 $JAVA_HOME/bin/java -jar examples/java/target/java-sync.jar

import static java.lang.foreign.ValueLayout.JAVA_FLOAT;

import io.torchstore.client.DType;
import io.torchstore.client.GetOptions;
import io.torchstore.client.PutOptions;
import io.torchstore.client.Ranks;
import io.torchstore.client.Shard;
import io.torchstore.client.Tensor;
import io.torchstore.client.TorchStore;
import io.torchstore.client.Version;
import java.lang.foreign.Arena;
import java.time.Duration;
import java.util.Arrays;
import java.util.Map;
import java.util.UUID;

final long[] shape = {4, 4};

void main() {
  try (var store = TorchStore.connect();
      var arena = Arena.ofConfined()) {
    String run = UUID.randomUUID().toString();
    for (int rank = 0; rank < 2; rank++) {
      Tensor rows = Tensor.allocate(arena, DType.FLOAT32, 2, 4);
      for (int i = 0; i < 8; i++) {
        rows.segment().setAtIndex(JAVA_FLOAT, i, 8 * rank + i);
      }
      store.putStateDict(
          "policy",
          Map.of("weight", Shard.of(rows, new long[] {2 * rank, 0}, shape)),
          PutOptions.DEFAULT
              .withWriters(new Ranks(run, rank, 2))
              .withStep(7)
              .withTransferDType(DType.BFLOAT16));
    }

    Version version = store.waitFor("policy", 0, Duration.ofSeconds(60));
    Tensor columns = Tensor.allocate(arena, DType.FLOAT32, 4, 2);
    store.getStateDict(
        "policy",
        Map.of("weight", Shard.of(columns, new long[] {0, 2}, shape)),
        GetOptions.DEFAULT.withVersion(version.number()));
    IO.println(
        "step %d: %s"
            .formatted(
                version.step().orElseThrow(),
                Arrays.toString(columns.segment().toArray(JAVA_FLOAT))));
  }
}
