package io.torchstore.controller.catalog;

import com.google.common.collect.Iterables;
import java.util.List;
import java.util.OptionalLong;

/** A committed version, with each writer's first piece in rank order, and then any others. */
public record Version(
    KeyName key,
    long number,
    OptionalLong step,
    String run,
    String metadata,
    long expiresAtMillis,
    List<Piece> pieces,
    boolean pinned) {
  static final long NEVER = Long.MAX_VALUE;

  public long dataBytes() {
    long sum = 0;
    for (Piece piece : pieces) {
      sum += piece.size().dataBytes();
    }
    return sum;
  }

  public boolean isDurable() {
    return Iterables.all(pieces, Piece::durable);
  }

  boolean isOffered() {
    return Piece.anyOffer(pieces, _ -> true);
  }

  Version withPieces(List<Piece> same) {
    return new Version(key, number, step, run, metadata, expiresAtMillis, same, pinned);
  }

  Version withPinned(boolean pin) {
    return new Version(key, number, step, run, metadata, expiresAtMillis, pieces, pin);
  }
}
