package io.torchstore.transport.ucx;

import io.torchstore.wire.UcxHandle;
import org.jspecify.annotations.Nullable;
import org.openucx.jucx.ucp.UcpMemory;

/**
 * Memory that peers with its handle can read and write.
 *
 * @param memory the RDMA device's handle for it, if there is a device
 */
record Registration(UcxHandle handle, @Nullable UcpMemory memory, Runnable end)
    implements AutoCloseable {
  /** Once it returns, no peer touches the memory, whatever that peer has begun. */
  @Override
  public void close() {
    end.run();
  }
}
