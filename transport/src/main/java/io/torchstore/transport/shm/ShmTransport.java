package io.torchstore.transport.shm;

import com.google.protobuf.ByteString;
import com.google.protobuf.InvalidProtocolBufferException;
import io.torchstore.protocol.StoreException;
import io.torchstore.transport.Transport;
import io.torchstore.transport.linux.PacketSocket;
import io.torchstore.transport.memory.HostMemory;
import io.torchstore.transport.memory.Memory;
import io.torchstore.wire.ShmHandle;
import java.util.Set;
import java.util.concurrent.ConcurrentHashMap;

/** Shares host memory by passing its descriptor over a Unix socket. */
public final class ShmTransport implements Transport {
  /** The descriptors that a handle has named, and no others, may be asked for. */
  private final Set<Long> exported = ConcurrentHashMap.newKeySet();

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
    long id = ((HostMemory) memory).descriptor();
    exported.add(id);
    return ShmHandle.newBuilder().setId(id).setSizeBytes(memory.sizeBytes()).build().toByteString();
  }

  /** Answers a client that sent a handle back. */
  public void redeem(byte[] handle, PacketSocket client) throws InvalidProtocolBufferException {
    long id = ShmHandle.parseFrom(handle).getId();
    if (!exported.contains(id)) {
      throw StoreException.invalid("this volume gave out no such shm handle");
    }
    client.send(handle, (int) id);
  }
}
