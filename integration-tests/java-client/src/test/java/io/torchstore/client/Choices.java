package io.torchstore.client;

import static org.assertj.core.api.Assertions.assertThat;

import com.google.common.base.Suppliers;
import io.torchstore.transport.cuda.Device;
import java.lang.foreign.ValueLayout;
import java.util.stream.IntStream;

/** The Java side of test_several_gpus.py. Its store comes from the environment. */
final class Choices {
  private static final int SIDE = 512;

  private Choices() {}

  /** After each "get", "get-on-host" or "put", prints its transports and the GPUs in use. */
  public static void main(String[] steps) {
    try (var gpu = new Tensors(true);
        var host = new Tensors(false);
        var store = TorchStore.connect()) {
      var onGpu = Suppliers.memoize(() -> gpu.zeros(DType.INT32, SIDE, SIDE));
      for (String step : steps) {
        var before = store.stats();
        if (step.equals("put")) {
          store.put("k", onGpu.get());
        } else {
          Tensor target = step.equals("get") ? onGpu.get() : host.zeros(DType.INT32, SIDE, SIDE);
          store.get("k", target);
          assertThat(Tensors.bytes(target, host.arena).toArray(ValueLayout.JAVA_INT))
              .isEqualTo(IntStream.range(0, SIDE * SIDE).toArray());
        }
        System.out.print(step);
        store
            .stats()
            .forEach((transport, counts) -> {
              if (!counts.equals(before.get(transport))) {
                System.out.print(" " + transport);
              }
            });
        System.out.println(
            " " + Device.visible().stream().filter(Device::isInUse).map(Device::ordinal).toList());
      }
    }
  }
}
