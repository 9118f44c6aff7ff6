package io.torchstore.benchmarks;

import io.torchstore.client.DType;
import io.torchstore.client.PutOptions;
import io.torchstore.client.Ranks;
import io.torchstore.client.Shard;
import io.torchstore.client.Tensor;
import io.torchstore.client.TorchStore;
import java.lang.foreign.Arena;
import java.time.Duration;
import java.util.ArrayList;
import java.util.Map;
import java.util.TreeMap;
import java.util.UUID;
import java.util.concurrent.Callable;
import java.util.concurrent.Executors;
import java.util.concurrent.Future;

/** Prints, for each round, the seconds that many ranks take to commit one version together. */
public final class ManyWriters {
  private static final int ENTRIES = 8;
  private static final int COLUMNS = 64;

  private ManyWriters() {}

  public static void main(String[] arguments) throws Exception {
    int writers = Integer.parseInt(arguments[0]);
    int rounds = Integer.parseInt(arguments[1]);
    String run = UUID.randomUUID().toString();
    try (var store = TorchStore.connect();
        var threads = Executors.newVirtualThreadPerTaskExecutor()) {
      for (int step = 0; step < rounds; step++) {
        var puts = new ArrayList<Callable<Long>>();
        for (int rank = 0; rank < writers; rank++) {
          Map<String, Shard> shards = rowOf(rank, writers);
          var options =
              PutOptions.DEFAULT.withWriters(new Ranks(run, rank, writers)).withStep(step);
          puts.add(() -> store.putStateDict("many", shards, options));
        }
        long startNanos = System.nanoTime();
        for (Future<Long> put : threads.invokeAll(puts)) {
          put.get();
        }
        if (store.waitFor("many", 0, Duration.ofSeconds(10)).step().orElseThrow() != step) {
          throw new IllegalStateException("step " + step + " did not commit");
        }
        System.out.println((System.nanoTime() - startNanos) / 1e9);
      }
    }
  }

  private static Map<String, Shard> rowOf(int rank, int writers) {
    var shards = new TreeMap<String, Shard>();
    for (int entry = 0; entry < ENTRIES; entry++) {
      Tensor row = Tensor.allocate(Arena.ofAuto(), DType.FLOAT32, 1, COLUMNS);
      shards.put(
          "layer." + entry, Shard.of(row, new long[] {rank, 0}, new long[] {writers, COLUMNS}));
    }
    return shards;
  }
}
