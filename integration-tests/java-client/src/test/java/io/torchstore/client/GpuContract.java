package io.torchstore.client;

import static io.torchstore.client.Tensors.at;
import static io.torchstore.client.Tensors.fails;
import static io.torchstore.client.Tensors.onlyByte;
import static org.assertj.core.api.Assertions.assertThat;

import io.torchstore.client.TorchStoreException.Kind;
import io.torchstore.transport.cuda.Device;
import java.lang.foreign.Linker;
import org.junit.jupiter.api.Tag;
import org.junit.jupiter.api.Test;

/** What must also hold of tensors on a GPU. */
@Tag("gpu")
abstract class GpuContract extends Contract {
  private static final long STREAM_NON_BLOCKING = 1;
  private static final long BUSY_MICROS = 300_000;
  private static final int SIZE_BYTES = 1 << 20;

  GpuContract(Transport transport) {
    super(transport, true);
  }

  /** Has a stream fill the tensor, but only after a while. */
  private static void fillLater(Tensor tensor, int value, long stream) {
    long usleep = Linker.nativeLinker().defaultLookup().findOrThrow("usleep").address();
    Device.at(0).call("cuLaunchHostFunc", stream, usleep, BUSY_MICROS);
    Device.at(0).call("cuMemsetD8Async", tensor.address(), value, SIZE_BYTES, stream);
  }

  @Test
  void copiesFollowTheWorkOnTheCallersStream() {
    Device gpu = Device.at(0);
    Tensor tensor = tensors.zeros(DType.UINT8, SIZE_BYTES);
    // The first calls load and pin, which would wait for the stream anyway.
    for (int version = 0; version < 3; version++) {
      store.put("k", tensor);
      store.get("k", tensor);
    }
    long stream = gpu.result("cuStreamCreate", STREAM_NON_BLOCKING);

    fillLater(tensor, 7, stream);
    store.put("k", tensor, PutOptions.DEFAULT.withCudaStream(stream));
    fillLater(tensor, 9, stream);
    store.get("k", tensor, GetOptions.DEFAULT.withCudaStream(stream));

    gpu.call("cuStreamSynchronize", stream);
    gpu.call("cuStreamDestroy_v2", stream);
    assertThat(onlyByte(tensor)).isEqualTo(7);
  }

  @Test
  void anAddressThatIsNotTheGpusIsRefused() {
    long onHost = tensors.arena.allocate(64, 64).address();
    Tensor stray = Tensor.onDevice(0, onHost, 64, DType.UINT8, at(64));
    assertThat(fails(Kind.INVALID_INPUT, () -> store.put("k", stray)))
        .hasMessageContaining("is not memory of GPU 0");
  }
}
