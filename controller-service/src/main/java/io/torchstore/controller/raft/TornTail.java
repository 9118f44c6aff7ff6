package io.torchstore.controller.raft;

import static java.nio.file.StandardOpenOption.WRITE;

import com.google.protobuf.CodedInputStream;
import com.google.protobuf.WireFormat;
import java.io.IOException;
import java.nio.ByteBuffer;
import java.nio.channels.FileChannel;
import java.nio.file.DirectoryStream;
import java.nio.file.Files;
import java.nio.file.Path;
import java.util.zip.CRC32C;

/**
 * Cuts off a last entry that was being written when the process died, and so was never answered.
 * Ratis fills a segment with zeros ahead of its entries, and would take such an entry for damage.
 *
 * <pre>
 * "RaftLog1" | (varint size, entry, CRC-32C of both: 4)... | zeros
 * </pre>
 */
final class TornTail {
  private static final int HEADER_BYTES = 8;

  /** A write is cut short only at the edge of a sector. */
  private static final int SECTOR_BYTES = 512;

  private TornTail() {}

  static void trim(Path segments) throws IOException {
    if (!Files.isDirectory(segments)) {
      return;
    }
    try (DirectoryStream<Path> open = Files.newDirectoryStream(segments, "log_inprogress_*")) {
      for (Path segment : open) {
        int tear = tearIn(segment);
        if (tear > 0) {
          try (var file = FileChannel.open(segment, WRITE)) {
            file.truncate(tear).force(true);
          }
        }
      }
    }
  }

  /**
   * Where the torn entry starts, or 0. Other damage is refused here, since Ratis silently drops an
   * entry whose size leads past the end of the file, and all that follow it.
   */
  private static int tearIn(Path file) throws IOException {
    byte[] segment = Files.readAllBytes(file);
    int written = segment.length;
    while (written > 0 && segment[written - 1] == 0) {
      written--;
    }
    for (int start = HEADER_BYTES; start < written; ) {
      var in = CodedInputStream.newInstance(segment, start, segment.length - start);
      int size = in.readRawVarint32();
      long checked = (long) in.getTotalBytesRead() + size;
      long end = start + checked + Integer.BYTES;
      if (size <= 0 || end > segment.length || !isWhole(segment, start, (int) checked)) {
        long edge = Math.ceilDiv(written, SECTOR_BYTES) * (long) SECTOR_BYTES;
        if (edge < end && sizesAgree(in, checked, written - start)) {
          return start;
        }
        throw new IOException("the entry at byte " + start + " of " + file + " is corrupted");
      }
      start = (int) end;
    }
    return 0;
  }

  private static boolean isWhole(byte[] segment, int start, int length) {
    var checksum = new CRC32C();
    checksum.update(segment, start, length);
    return ByteBuffer.wrap(segment).getInt(start + length) == (int) checksum.getValue();
  }

  /**
   * A flipped bit in an entry's size would make it swallow those after it, and look torn. An entry
   * is some numbers and then one message, which gives its size a second time.
   */
  private static boolean sizesAgree(CodedInputStream entry, long checked, int written)
      throws IOException {
    while (entry.getTotalBytesRead() < written) {
      boolean isNumber = WireFormat.getTagWireType(entry.readTag()) == WireFormat.WIRETYPE_VARINT;
      long value = entry.readRawVarint64();
      if (!isNumber && entry.getTotalBytesRead() <= written) {
        return entry.getTotalBytesRead() + value == checked;
      }
    }
    return true;
  }
}
