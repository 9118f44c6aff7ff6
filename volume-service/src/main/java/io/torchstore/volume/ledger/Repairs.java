package io.torchstore.volume.ledger;

import io.torchstore.protocol.StoreException;
import io.torchstore.volume.disk.DamagedFile;
import io.torchstore.volume.disk.DataFolder;
import io.torchstore.volume.disk.PieceFile;
import io.torchstore.wire.ErrorCode;
import java.util.Map;
import java.util.function.LongConsumer;
import org.slf4j.Logger;
import org.slf4j.LoggerFactory;

/**
 * Deals with a file that could not be read. Its piece is written again if it is in memory. If not,
 * and the file is damaged, the controller hears, and has a replica or a copy take its place.
 */
final class Repairs {
  private static final Logger LOG = LoggerFactory.getLogger(Repairs.class);

  private final String volume;
  private final Ledger ledger;
  private final WriteBehind writeBehind;
  private final LongConsumer reportLost;

  /** Guarded by the ledger. */
  private final Map<Long, StoreException> lost = Loads.recent();

  Repairs(String volume, Ledger ledger, WriteBehind writeBehind, LongConsumer reportLost) {
    this.volume = volume;
    this.ledger = ledger;
    this.writeBehind = writeBehind;
    this.reportLost = reportLost;
  }

  /**
   * Returns what the file's readers are told. The controller has heard by then, so that a reader
   * who asks it learns of the loss. The ledger's lock must not be held.
   */
  StoreException mend(PieceFile file, Exception failure) {
    String cause = DataFolder.describe(failure);
    boolean isDamaged = failure instanceof DamagedFile;
    // On the first code, clients try the other holders and then ask the controller again.
    var refusal =
        isDamaged
            ? new StoreException(
                ErrorCode.VERSION_EVICTED,
                "volume %s had it in a damaged file: %s".formatted(volume, cause))
            : new StoreException(
                ErrorCode.UNAVAILABLE,
                "volume %s cannot read its disk: %s".formatted(volume, cause));
    synchronized (ledger) {
      if (!file.equals(writeBehind.fileOf(file.id()))) {
        return whyGone(file.id());
      }
      if (isDamaged) {
        LOG.error("Removing a damaged file: {}", cause);
        ledger.pieceTable.disk.damagedFiles++;
        writeBehind.remove(file.id());
      } else {
        LOG.warn("Could not read {}: {}", file.path(), cause);
      }
      Piece inMemory = ledger.pieceTable.get(file.id());
      if (inMemory != null && inMemory.sealed) {
        writeBehind.writeAgain(inMemory);
        return refusal;
      }
      if (!isDamaged) {
        return refusal;
      }
      ledger.pieceTable.condemn(file.id());
      lost.put(file.id(), refusal);
    }
    reportLost.accept(file.id());
    return refusal;
  }

  /** For a piece that is neither in memory nor on disk. */
  StoreException whyGone(long pieceId) {
    return lost.getOrDefault(pieceId, Ledger.evicted());
  }
}
