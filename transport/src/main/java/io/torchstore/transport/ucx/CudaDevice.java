package io.torchstore.transport.ucx;

import static jcuda.driver.JCudaDriver.cuCtxSetCurrent;
import static jcuda.driver.JCudaDriver.cuDeviceGet;
import static jcuda.driver.JCudaDriver.cuDeviceGetPCIBusId;
import static jcuda.driver.JCudaDriver.cuDevicePrimaryCtxRetain;

import io.torchstore.transport.memory.Gpu;
import java.util.Locale;
import jcuda.driver.CUcontext;
import jcuda.driver.CUdevice;

/** What UCX needs of a GPU. */
record CudaDevice(int ordinal) {
  static CudaDevice of(Gpu gpu) {
    return new CudaDevice(Gpu.visible().stream().map(Gpu::uuid).toList().indexOf(gpu.uuid()));
  }

  /** As sysfs spells it. */
  String busAddress() {
    String[] address = {""};
    cuDeviceGetPCIBusId(address, 32, device());
    return address[0].toLowerCase(Locale.ROOT);
  }

  /** Gives the calling thread, which must not be virtual, the device's context for good. */
  void bind() {
    var context = new CUcontext();
    cuDevicePrimaryCtxRetain(context, device());
    cuCtxSetCurrent(context);
  }

  private CUdevice device() {
    var device = new CUdevice();
    cuDeviceGet(device, ordinal);
    return device;
  }
}
