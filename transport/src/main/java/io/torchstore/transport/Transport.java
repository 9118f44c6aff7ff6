package io.torchstore.transport;

import com.google.protobuf.ByteString;
import io.torchstore.protocol.StoreException;
import io.torchstore.transport.memory.Memory;
import io.torchstore.transport.memory.Runs;
import io.torchstore.transport.memory.Spans;
import io.torchstore.wire.ErrorCode;
import java.util.Optional;

/** The holder's end of one way to move bytes. */
public interface Transport extends AutoCloseable {
  /** As users spell it in TORCHSTORE_TRANSPORT. */
  String name();

  default boolean reaches(Memory memory) {
    return true;
  }

  /**
   * The handle by which this transport's other end reaches the memory. It is the same for every
   * call, so that clients can cache what they make of it.
   */
  ByteString export(Memory memory);

  /** For a transport that has one handle for all, and so works before there is any arena. */
  default Optional<ByteString> exportAll() {
    return Optional.empty();
  }

  /** As {@link #export}, for a client that must not be able to write to the memory. */
  default ByteString exportToRead(Memory memory) {
    throw new StoreException(
        ErrorCode.TRANSPORT_UNAVAILABLE,
        "a %s handle can write, so a read token gets one only with --trust-readers"
            .formatted(name()));
  }

  /** Answers Volume.Transfer. When it returns or throws, nothing touches the piece any more. */
  default void transfer(Spans piece, Runs runs, boolean write, ByteString remote) {
    throw new StoreException(ErrorCode.TRANSPORT_UNAVAILABLE, name() + " is not one-sided");
  }

  @Override
  default void close() {}
}
