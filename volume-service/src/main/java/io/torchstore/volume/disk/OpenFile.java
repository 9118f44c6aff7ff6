package io.torchstore.volume.disk;

import io.torchstore.transport.memory.Memory;
import io.torchstore.transport.memory.Staging;
import java.io.IOException;
import java.nio.ByteBuffer;
import java.nio.channels.FileChannel;
import java.util.function.Function;
import java.util.zip.CRC32;

/**
 * A piece that is read where it lies on disk, even once its file has been removed. The file has one
 * checksum, so {@link #verify} takes one of each block, against which every later read is checked.
 */
public final class OpenFile implements Memory {
  private static final int BLOCK_BYTES = 64 << 10;

  private final PieceFile piece;
  private final FileChannel channel;
  private final Function<IOException, RuntimeException> failed;
  private final int[] checksums;

  /** A read that meets a fault throws what {@code failed} makes of it. */
  public OpenFile(PieceFile piece, Function<IOException, RuntimeException> failed)
      throws IOException {
    this.piece = piece;
    this.failed = failed;
    checksums = new int[Math.toIntExact(Math.ceilDiv(piece.sizeBytes(), BLOCK_BYTES))];
    channel = PieceFile.open(piece.path());
  }

  /** Must come before any read. */
  public void verify() throws IOException {
    try (Staging staging = Staging.borrow()) {
      piece.readAll(
          channel,
          blockIn(staging),
          (offset, block) -> {
            checksums[(int) (offset / BLOCK_BYTES)] = checksumOf(block);
            return true;
          });
    }
  }

  @Override
  public long sizeBytes() {
    return piece.sizeBytes();
  }

  @Override
  public void read(long offset, ByteBuffer target) {
    long end = offset + target.remaining();
    try (Staging staging = Staging.borrow()) {
      ByteBuffer block = blockIn(staging);
      for (long start = offset - offset % BLOCK_BYTES; start < end; start += BLOCK_BYTES) {
        block.clear().limit((int) Math.min(BLOCK_BYTES, sizeBytes() - start));
        PieceFile.fill(piece.path(), channel, PieceFile.HEADER_BYTES + start, block);
        if (checksumOf(block) != checksums[(int) (start / BLOCK_BYTES)]) {
          throw new DamagedFile(piece.path(), "has changed while it was being read");
        }
        block.limit((int) Math.min(block.limit(), end - start));
        target.put(block.position((int) Math.max(0, offset - start)));
      }
    } catch (IOException failure) {
      throw failed.apply(failure);
    }
  }

  private static ByteBuffer blockIn(Staging staging) {
    return staging.bytes().asByteBuffer().slice(0, BLOCK_BYTES);
  }

  private static int checksumOf(ByteBuffer block) {
    var checksum = new CRC32();
    checksum.update(block);
    return (int) checksum.getValue();
  }

  @Override
  public void write(long offset, ByteBuffer source) {
    throw new UnsupportedOperationException("a piece's file never changes");
  }

  @Override
  public void warm() {}

  @Override
  public void close() {
    try {
      channel.close();
    } catch (IOException _) {
      // Nothing was written through it.
    }
  }
}
