package io.torchstore.client;

import static io.torchstore.client.Tensors.at;

import java.util.Map;

/** The Java side of test_monitoring.py. Its store comes from the environment. */
final class Metered {
  private static final int MIB = 1 << 20;

  private Metered() {}

  /** Takes "cpu" or "cuda", transports with commas, and maybe an offer's key and a far piece's. */
  public static void main(String[] arguments) {
    try (var tensors = new Tensors(arguments[0].equals("cuda"))) {
      Tensor value = tensors.zeros(DType.UINT8, 2, MIB);
      for (String name : arguments[1].split(",", -1)) {
        try (var store = TorchStore.builder().transport(Transport.named(name)).connect()) {
          store.put("from-java", value);
          store.get("from-java", value);
        }
      }
      if (arguments.length > 2) {
        try (var store = TorchStore.builder().transport(Transport.CUDA_IPC).connect()) {
          Tensors.fails(
              TorchStoreException.Kind.TRANSPORT_UNAVAILABLE, () -> store.get("from-java", value));
        }
        // This one is left for the JVM's exit.
        TorchStore store = TorchStore.connect();
        Tensor row = tensors.zeros(DType.UINT8, 1, MIB);
        store.getStateDict(arguments[2], Map.of("w", row));
        store.get(arguments[3], Shard.of(row, at(0, 0), at(8, MIB)));
      }
    }
  }
}
