package io.torchstore.transport;

import com.google.protobuf.ByteString;
import io.torchstore.transport.memory.Memory;

/** The holder's end of one way to move bytes. */
public interface Transport {
  /** As users spell it in TORCHSTORE_TRANSPORT. */
  String name();

  boolean reaches(Memory memory);

  /**
   * The handle by which this transport's other end reaches the memory. It is the same for every
   * call, so that clients can cache what they make of it.
   */
  ByteString export(Memory memory);
}
