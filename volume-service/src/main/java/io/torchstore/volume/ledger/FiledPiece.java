package io.torchstore.volume.ledger;

import static java.util.Objects.requireNonNull;

import io.torchstore.protocol.StoreException;
import io.torchstore.transport.memory.Spans;
import io.torchstore.volume.arena.Arenas;
import io.torchstore.volume.disk.OpenFile;
import io.torchstore.volume.disk.PieceFile;
import java.util.List;
import java.util.function.Consumer;
import org.jspecify.annotations.Nullable;

/**
 * A piece that leases hold on disk, since memory has no room for it. It is on no piece table, is
 * sealed once its file has been verified, and keeps that open until its last hold ends.
 */
final class FiledPiece extends Piece {
  @Nullable OpenFile file;
  volatile @Nullable StoreException failure;

  private final Consumer<FiledPiece> closed;

  FiledPiece(PieceFile file, Consumer<FiledPiece> closed) {
    super(file.id(), Arenas.HOST, file.sizeBytes(), List.of());
    this.closed = closed;
  }

  @Override
  public boolean staysOnDisk() {
    return true;
  }

  @Override
  public Spans bytesIn(Arenas arenas) {
    throwIfFailed();
    return new Spans(List.of(new Spans.Span(requireNonNull(file), 0, sizeBytes())));
  }

  void throwIfFailed() {
    StoreException refusal = failure;
    if (refusal != null) {
      throw refusal;
    }
  }

  void closeIfIdle() {
    if (isIdle()) {
      if (file != null) {
        file.close();
      }
      closed.accept(this);
    }
  }
}
