package io.torchstore.volume.disk;

import static java.nio.ByteOrder.LITTLE_ENDIAN;
import static java.nio.charset.StandardCharsets.US_ASCII;

import io.torchstore.transport.linux.PageCache;
import io.torchstore.transport.memory.Spans;
import io.torchstore.transport.memory.Staging;
import java.io.IOException;
import java.nio.ByteBuffer;
import java.nio.channels.FileChannel;
import java.nio.file.Files;
import java.nio.file.NoSuchFileException;
import java.nio.file.Path;
import java.nio.file.attribute.FileTime;
import java.util.Arrays;
import java.util.function.BooleanSupplier;
import java.util.zip.CRC32;

/**
 * One piece on disk. Owns the file's layout, whose numbers are little-endian:
 *
 * <pre>
 *  0  "TSPIECE\n"
 *  8  u32  format version
 * 12  u64  the piece's id
 * 20  u64  its size, n
 * 28  32 bytes: the UUID of the GPU that it was put on, in hexadecimal, or zeros
 * 60  u32  CRC-32 of the 60 bytes above
 * 64  n bytes: the piece
 *     u32  CRC-32 of the first 60 bytes and the piece
 * </pre>
 *
 * @param gpu empty for the host
 */
public record PieceFile(Path path, long id, long sizeBytes, String gpu) {
  private static final long MAGIC = little(8).put("TSPIECE\n".getBytes(US_ASCII)).getLong(0);
  private static final int GPU_BYTES = 32;
  private static final int FIELD_BYTES = 60;
  static final int HEADER_BYTES = FIELD_BYTES + Integer.BYTES;

  /** Bounds the dirty pages, and so the flush that a cancelled write must sit through. */
  private static final long FLUSH_BYTES = 256 << 20;

  /** Is shown the piece's bytes in order, and says whether to go on. */
  interface Reader {
    boolean take(long offset, ByteBuffer bytes);
  }

  /** Checks the file's header and length, but not the piece's bytes. */
  static PieceFile at(Path path) throws IOException {
    try (FileChannel file = open(path)) {
      return headerOf(path, file);
    }
  }

  static FileChannel open(Path path) throws IOException {
    try {
      return FileChannel.open(path);
    } catch (NoSuchFileException gone) {
      throw new DamagedFile(path, "is missing");
    }
  }

  private static PieceFile headerOf(Path path, FileChannel file) throws IOException {
    ByteBuffer header = fill(path, file, 0, little(HEADER_BYTES));
    if (header.getLong() != MAGIC || header.getInt(FIELD_BYTES) != (int) begin(header).getValue()) {
      throw new DamagedFile(path, "has a header that fails its checksum");
    }
    Label.checkFormat(path, Integer.toUnsignedString(header.getInt()));
    long id = header.getLong();
    long sizeBytes = header.getLong();
    String gpu = US_ASCII.decode(header.limit(FIELD_BYTES)).toString().trim();
    var found = new PieceFile(path, id, sizeBytes, gpu);
    if (file.size() != found.fileBytes()) {
      throw new DamagedFile(path, "has %d bytes, not %d".formatted(file.size(), found.fileBytes()));
    }
    return found;
  }

  long fileBytes() {
    return HEADER_BYTES + sizeBytes + Integer.BYTES;
  }

  private ByteBuffer header() {
    ByteBuffer header = little(HEADER_BYTES).putLong(MAGIC).putInt(Label.FORMAT);
    header.putLong(id).putLong(sizeBytes).put(Arrays.copyOf(gpu.getBytes(US_ASCII), GPU_BYTES));
    return header.putInt((int) begin(header).getValue()).flip();
  }

  /** It leaves out the header's own checksum, after which a CRC is the same for every header. */
  private static CRC32 begin(ByteBuffer header) {
    var checksum = new CRC32();
    checksum.update(header.slice(0, FIELD_BYTES));
    return checksum;
  }

  /** Returns false, and leaves the file short, if the piece stops being wanted before its end. */
  boolean write(Spans source, FileChannel file, BooleanSupplier isWanted) throws IOException {
    ByteBuffer header = header();
    CRC32 checksum = begin(header);
    drain(header, file);
    try (Staging staging = Staging.borrowFor(source)) {
      ByteBuffer block = staging.bytes().asByteBuffer();
      for (long done = 0; done < sizeBytes; done += block.capacity()) {
        source.read(done, next(block, done));
        if (!isWanted.getAsBoolean()) {
          return false;
        }
        checksum.update(block);
        drain(block.flip(), file);
        if ((done + block.capacity()) % FLUSH_BYTES == 0) {
          file.force(false);
        }
      }
    }
    drain(little(Integer.BYTES).putInt(0, (int) checksum.getValue()), file);
    return true;
  }

  /** Moves whenever the file is changed or replaced through its file system. */
  public FileTime changeTime() throws IOException {
    try {
      return (FileTime) Files.getAttribute(path, "unix:ctime");
    } catch (NoSuchFileException gone) {
      throw new DamagedFile(path, "is missing");
    }
  }

  /**
   * Returns the {@link #changeTime} of what it has verified. If it throws, what {@code target}
   * holds must not be served.
   */
  public FileTime read(Spans target) throws IOException {
    try (Staging staging = Staging.borrowFor(target)) {
      return readOnce(
          staging,
          (offset, bytes) -> {
            target.write(offset, bytes);
            return true;
          });
    }
  }

  /** As {@link #read}, but keeps no byte. It proves nothing once {@code isWanted} has said no. */
  public FileTime verify(BooleanSupplier isWanted) throws IOException {
    try (Staging staging = Staging.borrow()) {
      return readOnce(staging, (_, _) -> isWanted.getAsBoolean());
    }
  }

  private FileTime readOnce(Staging staging, Reader reader) throws IOException {
    FileTime changed = changeTime();
    try (FileChannel file = open(path)) {
      readAll(file, staging.bytes().asByteBuffer(), reader);
    } finally {
      PageCache.drop(path);
    }
    return changed;
  }

  /** Reads from the device, since the page cache would vouch for bytes that never got there. */
  void readAll(FileChannel file, ByteBuffer block, Reader reader) throws IOException {
    PageCache.drop(path);
    if (!headerOf(path, file).equals(this)) {
      throw new DamagedFile(path, "holds another piece");
    }
    CRC32 checksum = begin(header());
    for (long done = 0; done < sizeBytes; done += block.capacity()) {
      checksum.update(fill(path, file, HEADER_BYTES + done, next(block, done)));
      if (!reader.take(done, block.flip())) {
        return;
      }
    }
    ByteBuffer trailer = fill(path, file, HEADER_BYTES + sizeBytes, little(Integer.BYTES));
    if (trailer.getInt() != (int) checksum.getValue()) {
      throw new DamagedFile(path, "fails its checksum");
    }
  }

  private ByteBuffer next(ByteBuffer block, long doneBytes) {
    return block.clear().limit((int) Math.min(block.capacity(), sizeBytes - doneBytes));
  }

  private static ByteBuffer little(int sizeBytes) {
    return ByteBuffer.allocate(sizeBytes).order(LITTLE_ENDIAN);
  }

  static ByteBuffer fill(Path path, FileChannel file, long position, ByteBuffer target)
      throws IOException {
    while (target.hasRemaining()) {
      if (file.read(target, position + target.position()) < 0) {
        throw new DamagedFile(path, "is cut short");
      }
    }
    return target.flip();
  }

  private static void drain(ByteBuffer source, FileChannel file) throws IOException {
    while (source.hasRemaining()) {
      file.write(source);
    }
  }
}
