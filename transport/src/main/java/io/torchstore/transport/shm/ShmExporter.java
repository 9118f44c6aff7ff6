package io.torchstore.transport.shm;

import com.google.protobuf.ByteString;
import com.google.protobuf.InvalidProtocolBufferException;
import io.torchstore.transport.Exporter;
import io.torchstore.transport.memory.HostMemory;
import io.torchstore.transport.memory.Memory;
import io.torchstore.wire.ShmHandle;
import java.security.SecureRandom;
import java.util.Map;
import java.util.OptionalInt;
import java.util.concurrent.ConcurrentHashMap;

/** Shares host memory by passing its descriptor over a Unix socket. */
final class ShmExporter implements Exporter {
  private static final SecureRandom RANDOM = new SecureRandom();

  private record Export(Memory memory, boolean readOnly) {}

  private final Map<Export, ShmHandle> handles = new ConcurrentHashMap<>();

  /** An id cannot be guessed, so only a client that was given a handle gets its descriptor. */
  private final Map<Long, Integer> descriptors = new ConcurrentHashMap<>();

  @Override
  public boolean reaches(Memory memory) {
    return memory instanceof HostMemory;
  }

  @Override
  public ByteString export(Memory memory) {
    return handles.computeIfAbsent(new Export(memory, false), this::newHandle).toByteString();
  }

  @Override
  public ByteString exportToRead(Memory memory) {
    return handles.computeIfAbsent(new Export(memory, true), this::newHandle).toByteString();
  }

  private ShmHandle newHandle(Export export) {
    var memory = (HostMemory) export.memory;
    long id = RANDOM.nextLong();
    descriptors.put(id, export.readOnly ? memory.newReadOnlyDescriptor() : memory.descriptor());
    return ShmHandle.newBuilder()
        .setId(id)
        .setSizeBytes(memory.sizeBytes())
        .setReadOnly(export.readOnly)
        .build();
  }

  @Override
  public OptionalInt descriptorFor(byte[] handle) {
    try {
      Integer descriptor = descriptors.get(ShmHandle.parseFrom(handle).getId());
      return descriptor == null ? OptionalInt.empty() : OptionalInt.of(descriptor);
    } catch (InvalidProtocolBufferException _) {
      return OptionalInt.empty();
    }
  }
}
