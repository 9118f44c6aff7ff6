package io.torchstore.transport.probe;

import io.torchstore.protocol.StoreException;
import io.torchstore.protocol.plan.Block;
import io.torchstore.transport.cuda.Device;
import java.lang.foreign.Arena;
import java.lang.foreign.MemorySegment;
import org.jspecify.annotations.Nullable;

/** Memory for one probe to read into, on the host or on a GPU. */
final class Scratch implements AutoCloseable {
  private final Arena arena = Arena.ofShared();
  private final @Nullable Device device;
  private final MemorySegment onHost;
  final Block block;

  /** {@code gpu} is a UUID, or empty for the host. */
  Scratch(String gpu, long sizeBytes) {
    device =
        gpu.isEmpty()
            ? null
            : Device.withUuid(gpu)
                .orElseThrow(() -> StoreException.invalid("the reader does not see GPU " + gpu));
    block =
        device == null
            ? new Block(arena.allocate(sizeBytes), Block.HOST)
            : new Block(
                MemorySegment.ofAddress(device.result("cuMemAlloc_v2", sizeBytes))
                    .reinterpret(sizeBytes),
                device.ordinal());
    onHost = device == null ? block.bytes() : arena.allocate(sizeBytes);
  }

  void clear() {
    onHost.fill((byte) 0);
    if (device != null) {
      device.call("cuMemcpyHtoD_v2", block.bytes().address(), onHost.address(), onHost.byteSize());
      device.await(0, () -> {});
    }
  }

  int crc32c() {
    if (device != null) {
      device.call("cuMemcpyDtoH_v2", onHost.address(), block.bytes().address(), onHost.byteSize());
    }
    return Probe.crc32c(onHost);
  }

  @Override
  public void close() {
    arena.close();
    if (device != null) {
      device.call("cuMemFree_v2", block.bytes().address());
    }
  }
}
