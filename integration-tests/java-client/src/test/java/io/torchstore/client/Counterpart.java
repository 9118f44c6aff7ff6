package io.torchstore.client;

import static io.torchstore.client.Tensors.asChunk;
import static io.torchstore.client.Tensors.at;

import com.google.common.primitives.Longs;
import java.util.LinkedHashMap;
import java.util.List;
import java.util.zip.CRC32;

/** The Java side of test_java_client.py. Its store and transport come from the environment. */
final class Counterpart {
  private Counterpart() {}

  /** Takes "cpu" or "cuda", and then what to do. */
  public static void main(String[] arguments) {
    try (var store = TorchStore.connect();
        var tensors = new Tensors(arguments[0].equals("cuda"))) {
      switch (arguments[1]) {
        case "relay" -> relay(store, tensors);
        case "join" -> join(store, tensors, new Ranks(arguments[2], 1, 2));
        default -> throw new IllegalArgumentException(arguments[1]);
      }
      List<Transport> used =
          store.stats().keySet().stream()
              .filter(each -> !store.stats().get(each).equals(new TransportStats(0, 0, 0)))
              .toList();
      System.out.println("used " + used);
    }
  }

  /** Three ranks each load columns of every tensor, print their checksums, and put them back. */
  private static void relay(TorchStore store, Tensors tensors) {
    Description stored = store.describe("k");
    System.out.println(
        "objects "
            + stored.entries().stream()
                .filter(entry -> entry.dtype().isEmpty())
                .map(Description.Entry::name)
                .toList());
    for (int rank = 0; rank < 3; rank++) {
      var columns = new LinkedHashMap<String, Tensor>();
      var shards = new LinkedHashMap<String, Shard>();
      for (Description.Entry entry : stored.entries()) {
        if (entry.dtype().isPresent()) {
          long[] shape = Longs.toArray(entry.shape());
          long most = Math.ceilDiv(shape[1], 3);
          long width = Math.min(most, shape[1] - rank * most);
          columns.put(entry.name(), tensors.zeros(entry.dtype().get(), shape[0], width));
          shards.put(entry.name(), asChunk(columns.get(entry.name()), shape, 1, rank, 3));
        }
      }
      Version version = store.getStateDict("k", shards);
      for (var each : columns.entrySet()) {
        var crc = new CRC32();
        crc.update(Tensors.packed(each.getValue()));
        System.out.println(each.getKey() + " " + rank + " " + crc.getValue());
      }
      store.putStateDict(
          "from-java",
          shards,
          PutOptions.DEFAULT
              .withWriters(new Ranks("relay-" + version.number(), rank, 3))
              .withStep(version.step().orElseThrow())
              .withMetadataJson(version.metadataJson()));
    }
  }

  /** Finishes the versions that a Python rank has begun, of which "k" differs in one element. */
  private static void join(TorchStore store, Tensors tensors, Ranks rank) {
    Tensor whole = tensors.zeros(DType.FLOAT64, 130, 77);
    store.get("whole", whole);
    var entries = new LinkedHashMap<String, Value>();
    entries.put("split", Tensors.shard(whole, 0, 1, 2));
    entries.put("both", Shard.of(whole.view(0, at(77, 130), at(1, 77)), at(0, 0), at(77, 130)));
    entries.put("plain", whole.narrow(0, 1, 3));
    entries.put("running_mean", tensors.floats(2));
    PutOptions options = PutOptions.DEFAULT.withWriters(rank).withMayDiffer("running_*");
    for (DType dtype : List.of(DType.FLOAT16, DType.BFLOAT16, DType.FLOAT32, DType.FLOAT64)) {
      store.putStateDict("torch." + dtype, entries, options.withTransferDType(dtype));
    }
    store.put("named", Tensors.shard(whole, 0, 1, 2), options.withStart("départ 1"));
    System.out.println(
        Tensors.fails(TorchStoreException.Kind.INVALID_INPUT, () -> store.put("k", whole, options))
            .getMessage());
  }
}
