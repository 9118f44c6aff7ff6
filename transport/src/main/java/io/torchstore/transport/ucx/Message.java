package io.torchstore.transport.ucx;

import static java.lang.foreign.ValueLayout.JAVA_LONG_UNALIGNED;

import java.lang.foreign.MemorySegment;

/** The header of an active message, as UcxHandle in handles.proto describes it. */
record Message(long kind, long id, long ticket, long start, long end) {
  static final long GET = 1;
  static final long PUT = 2;
  static final long DATA = 3;
  static final long REFUSED = 4;
  static final int BYTES = 5 * Long.BYTES;

  static Message at(long address) {
    long[] words = MemorySegment.ofAddress(address).reinterpret(BYTES).toArray(JAVA_LONG_UNALIGNED);
    return new Message(words[0], words[1], words[2], words[3], words[4]);
  }

  /** Writes the header of the fragment that begins so far into the range. */
  void write(MemorySegment target, long doneBytes) {
    long[] words = {kind, id, ticket, start + doneBytes, end};
    MemorySegment.copy(words, 0, target, JAVA_LONG_UNALIGNED, 0, words.length);
  }
}
