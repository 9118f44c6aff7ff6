package io.torchstore.transport.ucx;

import com.google.protobuf.ByteString;
import io.torchstore.protocol.StoreException;
import io.torchstore.transport.Transport;
import io.torchstore.transport.memory.Memory;
import io.torchstore.wire.ErrorCode;
import java.net.InetAddress;

/** The holder's end of the ucx transport. */
public final class UcxTransport implements Transport {
  public static final String NAME = "ucx";

  /** {@code host} is where the volume's clients find it. */
  public UcxTransport(InetAddress host) {}

  /** Whether this host has an RDMA device and a UCX library. */
  public static boolean hasRdma() {
    return false;
  }

  @Override
  public String name() {
    return NAME;
  }

  @Override
  public boolean reaches(Memory memory) {
    return true;
  }

  @Override
  public ByteString export(Memory memory) {
    throw new StoreException(ErrorCode.TRANSPORT_UNAVAILABLE, "the volume has no UCX");
  }
}
