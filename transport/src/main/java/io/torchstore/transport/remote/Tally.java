package io.torchstore.transport.remote;

/** Told, for the store's metrics, what only this end of a session can know. It must not block. */
public interface Tally {
  Tally NONE = (_, _) -> {};

  /** A transport looked for what it has made of a handle. */
  void lookedUp(String transport, boolean found);

  /** A transport has read bytes that the holder neither sent nor was told of. */
  default void readUnseen(String transport, long sizeBytes) {}
}
