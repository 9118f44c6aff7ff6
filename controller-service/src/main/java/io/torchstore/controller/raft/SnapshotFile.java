package io.torchstore.controller.raft;

import static java.util.Objects.requireNonNull;

import com.google.common.io.ByteStreams;
import io.torchstore.controller.catalog.Catalog;
import io.torchstore.controller.catalog.SnapshotReader;
import io.torchstore.controller.catalog.SnapshotWriter;
import io.torchstore.wire.log.SnapshotProto.Part;
import java.io.BufferedInputStream;
import java.io.DataInputStream;
import java.io.DataOutputStream;
import java.io.IOException;
import java.io.InputStream;
import java.io.OutputStream;
import java.io.UncheckedIOException;
import java.nio.file.Files;
import java.nio.file.Path;
import java.util.zip.CRC32C;
import java.util.zip.CheckedInputStream;
import java.util.zip.CheckedOutputStream;

/**
 * A catalog in a file. Numbers are big-endian, and the checksum is of all that precedes it.
 *
 * <pre>
 * "TSCATLOG" | format: 4 | (varint size, Part)... | CRC-32C: 4
 * </pre>
 */
final class SnapshotFile {
  private static final long MAGIC = 0x54534341544c4f47L;

  private SnapshotFile() {}

  static void write(int format, SnapshotWriter.Step parts, Path file) throws IOException {
    Formats.replace(
        file,
        plain -> {
          var checksum = new CRC32C();
          var out = new DataOutputStream(new CheckedOutputStream(plain, checksum));
          out.writeLong(MAGIC);
          out.writeInt(format);
          try {
            parts.write(part -> write(part, out));
          } catch (UncheckedIOException failure) {
            throw requireNonNull(failure.getCause());
          }
          out.writeInt((int) checksum.getValue());
        });
  }

  private static void write(Part part, OutputStream out) {
    try {
      part.writeDelimitedTo(out);
    } catch (IOException failure) {
      throw new UncheckedIOException(failure);
    }
  }

  static void read(Path file, Catalog empty) throws IOException {
    long bodyBytes = Files.size(file) - Integer.BYTES;
    if (bodyBytes < Long.BYTES + Integer.BYTES || !isWhole(file, bodyBytes)) {
      throw new IOException(file.getFileName() + " is damaged");
    }
    try (var in = new DataInputStream(ByteStreams.limit(open(file), bodyBytes))) {
      if (in.readLong() != MAGIC) {
        throw new IOException(file.getFileName() + " is no snapshot of a catalog");
      }
      Formats.check(in.readInt(), file.getFileName());
      var reader = new SnapshotReader(empty);
      for (Part part; (part = Part.parseDelimitedFrom(in)) != null; ) {
        reader.accept(part);
      }
    }
  }

  private static boolean isWhole(Path file, long bodyBytes) throws IOException {
    try (var in = new DataInputStream(open(file))) {
      var checksum = new CRC32C();
      ByteStreams.exhaust(new CheckedInputStream(ByteStreams.limit(in, bodyBytes), checksum));
      return in.readInt() == (int) checksum.getValue();
    }
  }

  private static InputStream open(Path file) throws IOException {
    return new BufferedInputStream(Files.newInputStream(file), 1 << 16);
  }
}
