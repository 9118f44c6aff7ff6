package io.torchstore.transport.shm;

import com.google.protobuf.ByteString;
import com.google.protobuf.InvalidProtocolBufferException;
import io.torchstore.protocol.StoreException;
import io.torchstore.transport.Transport;
import io.torchstore.transport.linux.PacketSocket;
import io.torchstore.transport.memory.HostMemory;
import io.torchstore.transport.memory.Memory;
import io.torchstore.wire.ShmHandle;
import java.security.SecureRandom;
import java.util.Map;
import java.util.concurrent.ConcurrentHashMap;

/** Shares host memory by passing its descriptor over a Unix socket. */
public final class ShmTransport implements Transport {
  private static final SecureRandom RANDOM = new SecureRandom();

  private record Export(Memory memory, boolean readOnly) {}

  private final Map<Export, ShmHandle> handles = new ConcurrentHashMap<>();

  /** An id cannot be guessed, so only a client that was given a handle gets its descriptor. */
  private final Map<Long, Integer> descriptors = new ConcurrentHashMap<>();

  @Override
  public String name() {
    return "shm";
  }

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

  /** Answers a client that sent a handle back. */
  public void redeem(byte[] handle, PacketSocket client) throws InvalidProtocolBufferException {
    Integer descriptor = descriptors.get(ShmHandle.parseFrom(handle).getId());
    if (descriptor == null) {
      throw StoreException.invalid("this volume gave out no such shm handle");
    }
    client.send(handle, descriptor);
  }
}
