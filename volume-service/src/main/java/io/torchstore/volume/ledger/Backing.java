package io.torchstore.volume.ledger;

import io.torchstore.protocol.StoreException;
import java.util.Optional;
import java.util.Set;

/**
 * What a piece table knows of the disk behind it. The defaults are for none. Guarded by the ledger.
 */
interface Backing {
  Backing NONE = new Backing() {};

  /** The pieces that have a file. */
  default Set<Long> filed() {
    return Set.of();
  }

  /** Whether a piece's file is known to be good. If not, the ledger is woken once it is. */
  default boolean vouchesFor(long pieceId) {
    return false;
  }

  /** Takes a sealed piece that is the volume's own. */
  default void add(Piece piece) {}

  /** Once it returns, the piece's pages may be reused. */
  default void remove(long pieceId) {}

  /** Begins at once the writes that would let that much of a pool go. */
  default void hurry(String gpu, long missingBytes) {}

  /** Why a writer lacks that much memory, if the disk is the cause. */
  default Optional<StoreException> shortage(String gpu, long missingBytes) {
    return Optional.empty();
  }
}
