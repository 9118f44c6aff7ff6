package io.torchstore.controller.catalog;

import io.torchstore.controller.placement.Pool;
import io.torchstore.protocol.Limits;
import io.torchstore.protocol.layout.Layout;
import java.util.BitSet;
import java.util.Collection;

/** One writer's bytes. {@code skipped} is never changed. */
public record Piece(long id, Layout layout, BitSet skipped, Layout.Size size, Pool pool) {
  long footprint() {
    return Limits.footprint(size.pieceBytes());
  }

  static long footprintIn(Pool pool, Collection<Piece> pieces) {
    return pieces.stream()
        .filter(piece -> piece.pool.equals(pool))
        .mapToLong(Piece::footprint)
        .sum();
  }
}
