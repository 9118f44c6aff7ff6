package io.torchstore.transport.memory;

import static jcuda.driver.JCudaDriver.cuMemcpyDtoH;
import static jcuda.driver.JCudaDriver.cuMemcpyHtoD;
import static jcuda.driver.JCudaDriver.cuStreamSynchronize;

import io.torchstore.protocol.Sizes;
import io.torchstore.protocol.StoreException;
import io.torchstore.transport.cuda.VirtualMemory;
import io.torchstore.wire.ErrorCode;
import java.nio.ByteBuffer;
import java.util.Objects;
import jcuda.Pointer;
import jcuda.driver.CUdeviceptr;
import jcuda.driver.CUstream;

/** One allocation on a GPU. */
public final class GpuMemory implements Memory {
  private final Gpu gpu;
  private final long sizeBytes;
  private final VirtualMemory allocation;

  public GpuMemory(Gpu gpu, long sizeBytes) {
    this.gpu = gpu;
    this.sizeBytes = sizeBytes;
    try {
      allocation = VirtualMemory.allocate(gpu.device(), sizeBytes);
    } catch (StoreException refused) {
      throw new StoreException(
          ErrorCode.STORE_FULL,
          "GPU %s refused the volume %s (%s): other programs may hold its memory"
              .formatted(gpu.uuid(), Sizes.format(sizeBytes), refused.getMessage()));
    }
  }

  public Gpu gpu() {
    return gpu;
  }

  public VirtualMemory allocation() {
    return allocation;
  }

  @Override
  public long sizeBytes() {
    return sizeBytes;
  }

  @Override
  public void read(long offset, ByteBuffer target) {
    int size = target.remaining();
    CUdeviceptr source = at(offset, size);
    if (target.isDirect()) {
      gpu.run(() -> cuMemcpyDtoH(start(target), source, size));
      target.position(target.limit());
    } else {
      byte[] bytes = new byte[size];
      gpu.run(() -> cuMemcpyDtoH(Pointer.to(bytes), source, size));
      target.put(bytes);
    }
  }

  @Override
  public void write(long offset, ByteBuffer source) {
    int size = source.remaining();
    CUdeviceptr target = at(offset, size);
    Pointer host;
    if (source.isDirect()) {
      host = start(source);
      source.position(source.limit());
    } else {
      byte[] bytes = new byte[size];
      source.get(bytes);
      host = Pointer.to(bytes);
    }
    gpu.run(() -> {
      cuMemcpyHtoD(target, host, size);
      // From pageable memory, that call may return before the bytes have landed.
      cuStreamSynchronize(new CUstream());
    });
  }

  /** JCuda ignores a buffer's position, and a slice has none. */
  private static Pointer start(ByteBuffer direct) {
    return Pointer.to(direct.slice());
  }

  private CUdeviceptr at(long offset, int length) {
    return new CUdeviceptr()
        .withByteOffset(
            allocation.address() + Objects.checkFromIndexSize(offset, length, sizeBytes));
  }

  @Override
  public void warm() {
    // Device memory is backed when it is allocated.
  }

  @Override
  public void close() {
    allocation.close();
  }
}
