package io.torchstore.controller.catalog;

import io.torchstore.protocol.StoreException;
import java.util.List;

/** What applying a command gave. */
public sealed interface Outcome {
  record Done() implements Outcome {}

  record Opened(long version, Piece piece) implements Outcome {}

  /** The put ends when the piece's replicas hold it. */
  record Replicating() implements Outcome {}

  /** The answer to a session's put with that number. */
  record Stored(long number, int count, long firstVersion, long firstPiece) implements Outcome {}

  record Taken(List<Item> items) implements Outcome {
    public record Item(Piece piece, long offset, long sizeBytes) {}
  }

  record Refused(StoreException reason) implements Outcome {}

  /** This outcome, unless it is a refusal, which is thrown. */
  default Outcome orThrow() {
    if (this instanceof Refused(StoreException reason)) {
      throw reason;
    }
    return this;
  }
}
