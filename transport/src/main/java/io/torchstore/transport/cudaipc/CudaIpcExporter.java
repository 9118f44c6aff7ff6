package io.torchstore.transport.cudaipc;

import com.google.protobuf.ByteString;
import io.torchstore.transport.Exporter;
import io.torchstore.transport.local.Descriptors;
import io.torchstore.transport.memory.GpuMemory;
import io.torchstore.transport.memory.Memory;
import io.torchstore.wire.CudaIpcHandle;
import java.util.Map;
import java.util.OptionalInt;
import java.util.concurrent.ConcurrentHashMap;

/** Shares GPU memory by passing its descriptor over a Unix socket. */
final class CudaIpcExporter implements Exporter {
  private final Map<GpuMemory, ByteString> handles = new ConcurrentHashMap<>();
  private final Descriptors descriptors = new Descriptors();

  @Override
  public boolean reaches(Memory memory) {
    return memory instanceof GpuMemory;
  }

  @Override
  public ByteString export(Memory memory) {
    return handles.computeIfAbsent((GpuMemory) memory, this::newHandle);
  }

  private ByteString newHandle(GpuMemory memory) {
    var handle =
        CudaIpcHandle.newBuilder()
            .setSizeBytes(memory.allocation().sizeBytes())
            .setGpu(memory.gpu().uuid());
    return descriptors.add(memory.allocation().newDescriptor(), id -> handle.setId(id).build());
  }

  @Override
  public OptionalInt descriptorFor(byte[] handle) {
    return descriptors.find(handle);
  }
}
