package io.torchstore.transport.shm;

import com.google.protobuf.ByteString;
import io.torchstore.transport.Exporter;
import io.torchstore.transport.local.Descriptors;
import io.torchstore.transport.memory.HostMemory;
import io.torchstore.transport.memory.Memory;
import io.torchstore.wire.ShmHandle;
import java.util.Map;
import java.util.OptionalInt;
import java.util.concurrent.ConcurrentHashMap;

/** Shares host memory by passing its descriptor over a Unix socket. */
final class ShmExporter implements Exporter {
  private record Export(Memory memory, boolean readOnly) {}

  private final Map<Export, ByteString> handles = new ConcurrentHashMap<>();
  private final Descriptors descriptors = new Descriptors();

  @Override
  public boolean reaches(Memory memory) {
    return memory instanceof HostMemory;
  }

  @Override
  public ByteString export(Memory memory) {
    return handles.computeIfAbsent(new Export(memory, false), this::newHandle);
  }

  @Override
  public ByteString exportToRead(Memory memory) {
    return handles.computeIfAbsent(new Export(memory, true), this::newHandle);
  }

  private ByteString newHandle(Export export) {
    var memory = (HostMemory) export.memory;
    var handle = ShmHandle.newBuilder().setSizeBytes(memory.sizeBytes());
    return descriptors.add(
        export.readOnly ? memory.newReadOnlyDescriptor() : memory.descriptor(),
        id -> handle.setId(id).setReadOnly(export.readOnly).build());
  }

  @Override
  public OptionalInt descriptorFor(byte[] handle) {
    return descriptors.find(handle);
  }
}
