package io.torchstore.transport.memory;

import java.nio.ByteBuffer;

/** A block of bytes outside the Java heap. */
public interface Memory extends AutoCloseable {
  long sizeBytes();

  /** Fills what remains of {@code target}. */
  void read(long offset, ByteBuffer target);

  /** Stores what remains of {@code source}. */
  void write(long offset, ByteBuffer source);

  /** Does now the slow work that first use would cause. Others may use the memory meanwhile. */
  void warm();

  @Override
  void close();
}
