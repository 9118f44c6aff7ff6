package io.torchstore.transport.memory;

import static jcuda.driver.JCudaDriver.cuCtxSetCurrent;
import static jcuda.driver.JCudaDriver.cuDeviceGet;
import static jcuda.driver.JCudaDriver.cuDeviceGetCount;
import static jcuda.driver.JCudaDriver.cuDeviceGetUuid;
import static jcuda.driver.JCudaDriver.cuDevicePrimaryCtxRetain;
import static jcuda.driver.JCudaDriver.cuInit;
import static jcuda.driver.JCudaDriver.cuMemFreeHost;
import static jcuda.driver.JCudaDriver.cuMemHostAlloc;

import io.torchstore.protocol.StoreException;
import io.torchstore.wire.ErrorCode;
import java.lang.foreign.Arena;
import java.lang.foreign.MemorySegment;
import java.util.HexFormat;
import java.util.List;
import java.util.stream.IntStream;
import jcuda.CudaException;
import jcuda.Pointer;
import jcuda.driver.CUcontext;
import jcuda.driver.CUdevice;
import jcuda.driver.CUuuid;
import jcuda.driver.JCudaDriver;
import org.jspecify.annotations.Nullable;

/** One device. Its context, which takes device memory, is made on first use. */
public final class Gpu {
  private final CUdevice device = new CUdevice();
  private final String uuid;
  private @Nullable CUcontext context;

  private Gpu(int ordinal) {
    var id = new CUuuid();
    cuDeviceGet(device, ordinal);
    cuDeviceGetUuid(id, device);
    uuid = HexFormat.of().formatHex(id.bytes);
  }

  /**
   * The devices that CUDA shows this process.
   *
   * @throws StoreException with the reason, if there is no driver or no device
   */
  public static List<Gpu> visible() {
    try {
      JCudaDriver.setExceptionsEnabled(true);
      cuInit(0);
      int[] count = {0};
      cuDeviceGetCount(count);
      return IntStream.range(0, count[0]).mapToObj(Gpu::new).toList();
    } catch (LinkageError noDriver) {
      throw new StoreException(
          ErrorCode.TRANSPORT_UNAVAILABLE,
          System.getProperty("os.arch").equals("amd64")
              ? "no CUDA driver could be loaded"
              : "JCuda has no library for this processor");
    } catch (CudaException refused) {
      throw new StoreException(
          ErrorCode.TRANSPORT_UNAVAILABLE, "CUDA says " + refused.getMessage());
    }
  }

  /** In hexadecimal. Unlike an ordinal, it is the same in every process. */
  public String uuid() {
    return uuid;
  }

  void pin(MemorySegment host) {
    // A buffer holds at most 2 GiB, and gives only the address.
    Pointer start = Pointer.to(host.asSlice(0, 1).asByteBuffer());
    run(() ->
        JCudaDriver.cuMemHostRegister(
            start, host.byteSize(), JCudaDriver.CU_MEMHOSTREGISTER_PORTABLE));
  }

  /** Host memory that every device copies to and from at full speed, until the arena closes. */
  MemorySegment pinned(int sizeBytes, Arena lifetime) {
    var pointer = new Pointer();
    run(() -> cuMemHostAlloc(pointer, sizeBytes, JCudaDriver.CU_MEMHOSTALLOC_PORTABLE));
    long address = MemorySegment.ofBuffer(pointer.getByteBuffer(0, sizeBytes)).address();
    return MemorySegment.ofAddress(address)
        .reinterpret(sizeBytes, lifetime, _ -> run(() -> cuMemFreeHost(pointer)));
  }

  /**
   * Runs driver calls in this device's context. A context belongs to an operating-system thread, so
   * the calls must not park a virtual thread between them.
   */
  void run(Runnable calls) {
    cuCtxSetCurrent(context());
    calls.run();
  }

  private synchronized CUcontext context() {
    if (context == null) {
      var primary = new CUcontext();
      cuDevicePrimaryCtxRetain(primary, device);
      context = primary;
    }
    return context;
  }
}
