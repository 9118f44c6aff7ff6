package io.torchstore.transport.memory;

import static jcuda.driver.JCudaDriver.cuCtxSetCurrent;
import static jcuda.driver.JCudaDriver.cuDeviceGet;
import static jcuda.driver.JCudaDriver.cuDeviceGetPCIBusId;
import static jcuda.driver.JCudaDriver.cuDevicePrimaryCtxRetain;
import static jcuda.driver.JCudaDriver.cuInit;
import static jcuda.driver.JCudaDriver.cuMemFreeHost;
import static jcuda.driver.JCudaDriver.cuMemHostAlloc;

import io.torchstore.protocol.StoreException;
import io.torchstore.transport.cuda.Device;
import io.torchstore.transport.cuda.VirtualMemory;
import io.torchstore.wire.ErrorCode;
import java.lang.foreign.Arena;
import java.lang.foreign.MemorySegment;
import java.util.List;
import java.util.Locale;
import jcuda.CudaException;
import jcuda.Pointer;
import jcuda.driver.CUcontext;
import jcuda.driver.CUdevice;
import jcuda.driver.JCudaDriver;
import org.jspecify.annotations.Nullable;

/** A device that a volume can have memory on. Its context is made on first use. */
public final class Gpu {
  private final Device device;
  private @Nullable CUcontext context;

  private Gpu(Device device) {
    this.device = device;
  }

  /**
   * The devices that CUDA shows this process.
   *
   * @throws StoreException with the reason, if there is no driver or no device that will do
   */
  public static List<Gpu> visible() {
    try {
      JCudaDriver.setExceptionsEnabled(true);
      cuInit(0);
    } catch (LinkageError noDriver) {
      throw none(
          System.getProperty("os.arch").equals("amd64")
              ? "no CUDA driver could be loaded"
              : "JCuda has no library for this processor");
    } catch (CudaException refused) {
      throw none("CUDA says " + refused.getMessage());
    }
    List<Gpu> able =
        Device.visible().stream().filter(VirtualMemory::isSupportedBy).map(Gpu::new).toList();
    if (able.isEmpty()) {
      throw none("the driver cannot share GPU memory by a descriptor");
    }
    return able;
  }

  private static StoreException none(String cause) {
    return new StoreException(ErrorCode.TRANSPORT_UNAVAILABLE, cause);
  }

  public Device device() {
    return device;
  }

  /** In hexadecimal. Unlike an ordinal, it is the same in every process. */
  public String uuid() {
    return device.uuid();
  }

  /** As sysfs spells it. */
  public String busAddress() {
    String[] address = {""};
    cuDeviceGetPCIBusId(address, 32, handle());
    return address[0].toLowerCase(Locale.ROOT);
  }

  private CUdevice handle() {
    var handle = new CUdevice();
    cuDeviceGet(handle, device.ordinal());
    return handle;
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
    bind();
    calls.run();
  }

  /** Gives the calling thread the device's context, until it is given another. */
  public void bind() {
    cuCtxSetCurrent(context());
  }

  private synchronized CUcontext context() {
    if (context == null) {
      var primary = new CUcontext();
      cuDevicePrimaryCtxRetain(primary, handle());
      context = primary;
    }
    return context;
  }
}
