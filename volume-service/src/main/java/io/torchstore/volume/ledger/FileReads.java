package io.torchstore.volume.ledger;

import io.torchstore.protocol.StoreException;
import io.torchstore.volume.disk.OpenFile;
import io.torchstore.volume.disk.PieceFile;
import io.torchstore.volume.ledger.Session.Lease;
import io.torchstore.volume.ledger.Session.Purpose;
import java.io.IOException;
import java.time.Duration;
import java.util.HashMap;
import java.util.List;
import java.util.Map;
import java.util.Optional;
import java.util.concurrent.Executor;
import java.util.function.BooleanSupplier;
import java.util.function.Function;

/**
 * Leases pieces where they lie on disk, for a read that memory has no room for. Owns the open
 * files, which concurrent readers share. Guarded by the ledger.
 */
final class FileReads {
  private final String volume;
  private final Ledger ledger;
  private final WriteBehind writeBehind;
  private final Executor threads;
  private final Map<PieceFile, FiledPiece> open = new HashMap<>();

  FileReads(String volume, Ledger ledger, WriteBehind writeBehind, Executor threads) {
    this.volume = volume;
    this.ledger = ledger;
    this.writeBehind = writeBehind;
    this.threads = threads;
  }

  /** What an earlier try of this call holds. */
  Optional<List<Piece>> begunBy(LeaseId id) {
    return Optional.ofNullable(ledger.leasesOf(id).get(id.number()))
        .map(Lease::pieces)
        .filter(pieces -> pieces.stream().anyMatch(Piece::staysOnDisk));
  }

  /** Until every file has been verified, the lease holds the pieces and may read nothing. */
  List<Piece> lease(LeaseId id, List<Long> pieceIds, boolean openEnded, Duration wait) {
    List<Piece> pieces =
        begunBy(id)
            .orElseGet(() -> pieceIds.stream().map(each -> choose(each, openEnded)).toList());
    List<FiledPiece> filed =
        pieces.stream().filter(Piece::staysOnDisk).map(FiledPiece.class::cast).toList();
    ledger.grant(id, new Lease(Purpose.FETCH, pieces));
    BooleanSupplier areVerified =
        () -> filed.stream().allMatch(each -> each.sealed || each.failure != null);
    ledger.await(areVerified, wait);
    ledger.confirm(id);
    filed.forEach(FiledPiece::throwIfFailed);
    if (!areVerified.getAsBoolean()) {
      throw DiskTier.notYet("volume %s is still verifying it on its disk", volume);
    }
    if (!pieces.stream().allMatch(Piece::isReadable)) {
      throw Ledger.evicted();
    }
    ledger.grant(id, new Lease(openEnded ? Purpose.OPEN_ENDED_READ : Purpose.READ, pieces));
    return pieces;
  }

  /** A lease that may last leaves memory, which is short, to the writers. */
  private Piece choose(long pieceId, boolean openEnded) {
    Piece inMemory = ledger.pieceTable.get(pieceId);
    PieceFile file = writeBehind.fileOf(pieceId);
    if (inMemory != null && inMemory.isReadable() && (file == null || !openEnded)) {
      return inMemory;
    }
    if (file == null) {
      throw writeBehind.repairs.whyGone(pieceId);
    }
    return open.compute(
        file, (_, shared) -> shared == null || shared.failure != null ? open(file) : shared);
  }

  /** The file is opened at once, so that the read outlasts its version's eviction. */
  private FiledPiece open(PieceFile file) {
    var piece = new FiledPiece(file, closed -> open.remove(file, closed));
    Function<IOException, RuntimeException> fail =
        failure -> {
          StoreException refusal = writeBehind.repairs.mend(file, failure);
          piece.failure = refusal;
          return refusal;
        };
    piece.holds++;
    try {
      var opened = new OpenFile(file, fail);
      piece.file = opened;
      threads.execute(() -> verify(piece, opened, fail));
    } catch (IOException failure) {
      threads.execute(() -> {
        var _ = fail.apply(failure);
        end(piece);
      });
    }
    return piece;
  }

  private void verify(
      FiledPiece piece, OpenFile file, Function<IOException, RuntimeException> fail) {
    try {
      file.verify();
    } catch (IOException failure) {
      var _ = fail.apply(failure);
    } catch (RuntimeException failure) {
      var _ = fail.apply(new IOException(failure));
    }
    end(piece);
  }

  private void end(FiledPiece piece) {
    synchronized (ledger) {
      piece.sealed = piece.failure == null;
      piece.holds--;
      piece.closeIfIdle();
      ledger.notifyAll();
    }
  }
}
