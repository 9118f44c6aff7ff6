package io.torchstore.controller.catalog;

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
    return pieces.stream().mapToLong(piece -> piece.size().dataBytes()).sum();
  }

  public boolean isDurable() {
    return pieces.stream().allMatch(Piece::durable);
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
