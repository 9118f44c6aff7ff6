package io.torchstore.transport;

import com.google.protobuf.ByteString;
import io.torchstore.protocol.StoreException;
import io.torchstore.transport.memory.Memory;
import io.torchstore.transport.memory.Runs;
import io.torchstore.transport.memory.Spans;
import io.torchstore.wire.ErrorCode;
import java.util.Optional;
import java.util.OptionalInt;

/** A transport's end in the volumes of one process. */
public interface Exporter extends AutoCloseable {
  default boolean reaches(Memory memory) {
    return true;
  }

  /**
   * The handle by which this transport's other end reaches the memory. It is the same for every
   * call, so that clients can cache what they make of it.
   */
  ByteString export(Memory memory);

  /** As {@link #export}, for a client that reaches the network by only that port. */
  default ByteString export(Memory memory, String port) {
    return export(memory);
  }

  /** The volume is about to pull into that memory, and will again. */
  default void expectPulls(Memory memory) {}

  /**
   * For a transport that has one handle for all, and so works before there is any arena. Read
   * tokens get it too, so the transport must check each request's role itself.
   */
  default Optional<ByteString> exportAll() {
    return Optional.empty();
  }

  /** As {@link #export}, for a client that must not be able to write to the memory. */
  default ByteString exportToRead(Memory memory) {
    throw new StoreException(
        ErrorCode.TRANSPORT_UNAVAILABLE,
        "a handle of cuda-ipc or ucx could also write, so a read token gets one only with --trust-readers");
  }

  /** The descriptor for a handle of its own that a client has sent on a volume's Unix socket. */
  default OptionalInt descriptorFor(byte[] handle) {
    return OptionalInt.empty();
  }

  /** Answers Volume.Transfer. When it returns or throws, nothing touches the piece any more. */
  default void transfer(Spans piece, Runs runs, boolean write, ByteString remote) {
    throw new StoreException(ErrorCode.TRANSPORT_UNAVAILABLE, "that transport is not one-sided");
  }

  @Override
  default void close() {}
}
