package io.torchstore.controller.catalog;

import com.google.common.collect.Iterables;
import io.torchstore.controller.placement.Pool;
import io.torchstore.protocol.Limits;
import io.torchstore.protocol.layout.Layout;
import java.util.BitSet;
import java.util.Collection;
import java.util.Optional;
import java.util.function.Predicate;

/**
 * One writer's bytes. {@code skipped} is never changed. {@code pool} is where it was written, which
 * it may have left since. That of an offered piece names its writer, and is no volume's.
 */
public record Piece(
    long id,
    Layout layout,
    BitSet skipped,
    Layout.Size size,
    Pool pool,
    boolean durable,
    boolean packed,
    Optional<Offer> offer) {
  long footprint() {
    return footprint(size, packed);
  }

  static long footprint(Layout.Size size, boolean packed) {
    return packed ? Limits.packedFootprint(size.pieceBytes()) : Limits.footprint(size.pieceBytes());
  }

  Piece asDurable() {
    return new Piece(id, layout, skipped, size, pool, true, packed, offer);
  }

  static boolean anyOffer(Collection<Piece> pieces, Predicate<Offer> which) {
    return Iterables.any(pieces, piece -> piece.offer.filter(which).isPresent());
  }
}
