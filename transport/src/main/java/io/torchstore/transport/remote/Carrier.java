package io.torchstore.transport.remote;

import io.torchstore.protocol.Limits;
import io.torchstore.transport.memory.Runs;
import java.lang.foreign.MemorySegment;

/**
 * The far end of a transport that crosses hosts, for clients and for volumes that pull. A call
 * blocks, and may come from any thread; several at once fill a link.
 *
 * <p>The segment is native host memory of the runs' packed size. Once a call returns or throws,
 * nothing touches it. A call throws TRANSPORT_UNAVAILABLE if another transport should be tried, and
 * UNAVAILABLE if the holder is dead or has made no progress within {@link Leased#patience}.
 */
public interface Carrier extends AutoCloseable {
  /** As users spell it in TORCHSTORE_TRANSPORT. */
  String name();

  /** The most that one call moves. */
  default int limitBytes() {
    return Limits.TRANSFER_BYTES;
  }

  /** On return the bytes are the piece's: a one-sided carrier has confirmed the lease. */
  void read(Leased piece, Runs runs, MemorySegment target);

  void write(Leased piece, Runs runs, MemorySegment source);

  @Override
  default void close() {}
}
