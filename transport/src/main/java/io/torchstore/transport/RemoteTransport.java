package io.torchstore.transport;

import io.torchstore.protocol.Limits;
import io.torchstore.transport.copy.Copier;
import io.torchstore.transport.local.VolumeSocket;
import io.torchstore.transport.memory.Runs;
import io.torchstore.transport.remote.Leased;
import java.lang.foreign.MemorySegment;

/**
 * A transport that crosses hosts, and so serves volumes that pull as well as clients. A call
 * blocks, and may come from any thread; several at once fill a link.
 *
 * <p>The segment is native host memory of the runs' packed size. Once a call returns or throws,
 * nothing touches it. A call throws TRANSPORT_UNAVAILABLE if another transport should be tried, and
 * UNAVAILABLE if the holder is dead or has made no progress within {@link Leased#patience}.
 */
public interface RemoteTransport extends Transport {
  /** The most that one call moves. */
  default int limitBytes() {
    return Limits.TRANSFER_BYTES;
  }

  /** On return the bytes are the piece's: a one-sided transport has confirmed the lease. */
  void read(Leased piece, Runs runs, MemorySegment target);

  void write(Leased piece, Runs runs, MemorySegment source);

  @Override
  default Route route(VolumeSocket socket, Copier copier) {
    return new RemoteRoute(this, copier);
  }
}
