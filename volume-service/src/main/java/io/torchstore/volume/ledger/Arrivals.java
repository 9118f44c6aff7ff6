package io.torchstore.volume.ledger;

import com.google.protobuf.ByteString;
import com.google.protobuf.UnsafeByteOperations;
import io.torchstore.protocol.Limits;
import io.torchstore.protocol.StoreException;
import io.torchstore.volume.arena.Arenas;
import io.torchstore.wire.ErrorCode;
import java.nio.ByteBuffer;
import java.time.Duration;
import java.util.ArrayList;
import java.util.Collection;
import java.util.Collections;
import java.util.HashSet;
import java.util.List;
import java.util.Optional;
import java.util.Set;
import java.util.function.BooleanSupplier;

/**
 * The ledger's rules for small values, which are here before the catalog has named their pieces.
 * Orders and readers may know those names before the volume does.
 */
public final class Arrivals {
  private static final Duration READERS_WAIT = Duration.ofSeconds(1);

  /** The values of one put. */
  public static final class Batch {
    private final List<Piece> pieces = new ArrayList<>();
    private final Set<Long> freedSince = new HashSet<>();

    public int size() {
      return pieces.size();
    }
  }

  private final Ledger ledger;
  private final Arenas arenas;
  private final Set<Batch> unnamed = new HashSet<>();

  Arrivals(Ledger ledger, Arenas arenas) {
    this.ledger = ledger;
    this.arenas = arenas;
  }

  /** Stores the first values, as far as memory is free. {@link #name} must follow. */
  public Batch add(List<ByteString> values) {
    var batch = new Batch();
    synchronized (ledger) {
      for (ByteString value : values) {
        Optional<Piece> added =
            ledger.hasWaitingWriter()
                ? Optional.empty()
                : ledger.pieceTable.addUnnamed(Arenas.HOST, value.size());
        if (added.isEmpty()) {
          break;
        }
        added.get().holds++;
        batch.pieces.add(added.get());
      }
      unnamed.add(batch);
    }
    for (int i = 0; i < batch.size(); i++) {
      Piece piece = batch.pieces.get(i);
      arenas.warm(piece.extents());
      piece.bytesIn(arenas).write(0, values.get(i).asReadOnlyByteBuffer());
    }
    return batch;
  }

  void noteFreed(long piece) {
    unnamed.forEach(batch -> batch.freedSince.add(piece));
  }

  /** Seals the first so many under consecutive ids, and frees the rest. Returns those it keeps. */
  public List<Long> name(Batch batch, long firstPiece, int count, Collection<Long> gone) {
    var kept = new ArrayList<Long>();
    synchronized (ledger) {
      batch.freedSince.addAll(gone);
      for (int i = 0; i < batch.size(); i++) {
        Piece piece = batch.pieces.get(i);
        long id = firstPiece + i;
        // A put that is repeated finds the pieces of its first attempt.
        if (i < count && !batch.freedSince.contains(id) && !ledger.has(id)) {
          ledger.pieceTable.seal(ledger.pieceTable.rename(piece, id));
          kept.add(id);
        }
        piece.holds--;
        ledger.pieceTable.freeIfUnwanted(piece);
      }
      unnamed.remove(batch);
      ledger.notifyAll();
    }
    return kept;
  }

  /** Returns once none of these pieces can be among the values that await their names. */
  public void await(List<Long> pieceIds) {
    synchronized (ledger) {
      if (unnamed.isEmpty()) {
        return;
      }
      Set<Batch> earlier = Set.copyOf(unnamed);
      BooleanSupplier isKnown =
          () -> pieceIds.stream().allMatch(ledger::has) || Collections.disjoint(unnamed, earlier);
      ledger.await(isKnown, READERS_WAIT);
      if (!isKnown.getAsBoolean()) {
        throw new StoreException(
            ErrorCode.UNAVAILABLE,
            "the volume has yet to hear from the controller how a put has ended",
            StoreException.UNTIL_DEADLINE);
      }
    }
  }

  /** The bytes of a piece that is small and in host memory. */
  public Optional<ByteString> read(long pieceId) {
    synchronized (ledger) {
      Piece piece = ledger.pieceTable.get(pieceId);
      if (piece == null
          || !piece.isReadable()
          || piece.sizeBytes() > Limits.INLINE_BYTES
          || !piece.gpu().equals(Arenas.HOST)) {
        return Optional.empty();
      }
      ledger.pieceTable.markUsed(piece);
      var bytes = new byte[(int) piece.sizeBytes()];
      piece.bytesIn(arenas).read(0, ByteBuffer.wrap(bytes));
      return Optional.of(UnsafeByteOperations.unsafeWrap(bytes));
    }
  }
}
