package io.torchstore.controller.catalog;

import io.torchstore.protocol.StoreException;

/** What applying a command gave. */
public sealed interface Outcome {
  record Done() implements Outcome {}

  record Opened(long version, Piece piece) implements Outcome {}

  /** The put ends when the piece's replicas hold it. */
  record Replicating() implements Outcome {}

  record Refused(StoreException reason) implements Outcome {}

  /** This outcome, unless it is a refusal, which is thrown. */
  default Outcome orThrow() {
    if (this instanceof Refused(StoreException reason)) {
      throw reason;
    }
    return this;
  }
}
