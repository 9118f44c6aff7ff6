package io.torchstore.volume.membership;

import io.torchstore.volume.ledger.Ledger;
import java.util.List;

/**
 * Owns the state of a volume's list of its pieces. A controller that has forgotten the volume takes
 * back what is on that list, and so may count on a piece that it had refused a moment before.
 */
final class Listing {
  private final Ledger ledger;
  private boolean isOnItsWay;
  private long answered;

  Listing(Ledger ledger) {
    this.ledger = ledger;
  }

  synchronized List<Long> send() {
    isOnItsWay = true;
    return ledger.pieceIds();
  }

  synchronized void noteAnswer() {
    isOnItsWay = false;
    answered++;
  }

  /** To be read before asking for a verdict. */
  synchronized long answered() {
    return answered;
  }

  /** Returns false, and keeps the piece, if a list may have overtaken the verdict. */
  synchronized boolean condemn(long piece, long answeredBefore) {
    if (isOnItsWay || answered != answeredBefore) {
      return false;
    }
    ledger.condemn(piece);
    return true;
  }
}
