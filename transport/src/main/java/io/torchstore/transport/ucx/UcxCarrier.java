package io.torchstore.transport.ucx;

import io.torchstore.protocol.StoreException;
import io.torchstore.transport.memory.Runs;
import io.torchstore.transport.remote.Carrier;
import io.torchstore.transport.remote.Leased;
import io.torchstore.wire.ErrorCode;
import java.lang.foreign.MemorySegment;

/** The far end of the ucx transport. */
public final class UcxCarrier implements Carrier {
  @Override
  public String name() {
    return UcxTransport.NAME;
  }

  @Override
  public void read(Leased piece, Runs runs, MemorySegment target) {
    throw new StoreException(ErrorCode.TRANSPORT_UNAVAILABLE, "this process has no UCX");
  }

  @Override
  public void write(Leased piece, Runs runs, MemorySegment source) {
    throw new StoreException(ErrorCode.TRANSPORT_UNAVAILABLE, "this process has no UCX");
  }
}
