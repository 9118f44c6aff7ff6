package io.torchstore.transport.cudaipc;

import com.google.protobuf.ByteString;
import io.torchstore.transport.Exporter;
import io.torchstore.transport.memory.GpuMemory;
import io.torchstore.transport.memory.Memory;
import io.torchstore.wire.CudaIpcHandle;

/** Shares GPU memory with processes on the same host. */
final class CudaIpcExporter implements Exporter {
  @Override
  public boolean reaches(Memory memory) {
    return memory instanceof GpuMemory;
  }

  @Override
  public ByteString export(Memory memory) {
    var device = (GpuMemory) memory;
    return CudaIpcHandle.newBuilder()
        .setMemory(ByteString.copyFrom(device.ipcHandle()))
        .setSizeBytes(device.sizeBytes())
        .setGpu(device.gpu().uuid())
        .build()
        .toByteString();
  }
}
