package io.torchstore.cli.files;

import static io.torchstore.cli.client.Failure.badInput;
import static java.nio.ByteOrder.LITTLE_ENDIAN;
import static java.nio.charset.StandardCharsets.ISO_8859_1;

import io.torchstore.cli.client.Exit;
import io.torchstore.cli.client.Failure;
import java.io.Closeable;
import java.io.IOException;
import java.nio.ByteBuffer;
import java.nio.channels.FileChannel;
import java.nio.file.Files;
import java.nio.file.Path;
import java.nio.file.attribute.BasicFileAttributes;
import java.util.List;
import java.util.Map;

/** An open safetensors file whose header has been checked. */
final class InputFile implements Closeable {
  private static final String LFS_POINTER = "version https://git-lfs";

  static final String PICKLE_ADVICE =
      "Only safetensors is imported: load the whole model in Python, and call put_state_dict or"
          + " safetensors.torch.save_file.";

  final Path path;
  final Header header;
  final Map<String, List<Long>> offsets;

  private final BasicFileAttributes opened;
  private final FileChannel channel;
  private final long dataStart;

  InputFile(Path path) throws IOException {
    this.path = path;
    opened = Files.readAttributes(path, BasicFileAttributes.class);
    if (!opened.isRegularFile()) {
      throw badInput("%s is not a regular file", path);
    }
    channel = FileChannel.open(path);
    try {
      byte[] json = new byte[headerBytes()];
      fill(ByteBuffer.wrap(json), Long.BYTES);
      dataStart = (long) Long.BYTES + json.length;
      header = Header.parse(json, opened.size() - dataStart);
      offsets = header.offsets();
    } catch (Failure refusal) {
      channel.close();
      throw new Failure(refusal.exit(), "%s: %s".formatted(path, refusal.getMessage()));
    }
  }

  private int headerBytes() throws IOException {
    if (opened.size() < Long.BYTES) {
      throw badInput("it is truncated: it has only %d bytes", opened.size());
    }
    byte[] start = new byte[(int) Math.min(opened.size(), LFS_POINTER.length())];
    fill(ByteBuffer.wrap(start), 0);
    long length = ByteBuffer.wrap(start).order(LITTLE_ENDIAN).getLong();
    if (length <= 0 || length > Header.MOST_BYTES) {
      throw badInput("%s", whatElse(new String(start, ISO_8859_1), length));
    }
    if (length > opened.size() - Long.BYTES) {
      throw badInput(
          "it is truncated: its header takes %d bytes, and the file has %d", length, opened.size());
    }
    return (int) length;
  }

  private static String whatElse(String start, long length) {
    if (start.equals(LFS_POINTER)) {
      return "it is a Git LFS pointer, and not the weights. Fetch them with \"git lfs pull\".";
    }
    if (start.startsWith("PK\3\4") || start.startsWith("\200\2")) {
      return "it is a zip archive or a pickle, as torch.save writes. " + PICKLE_ADVICE;
    }
    return length == 0
        ? "it has no header, as when its download or export has not finished"
        : "it is not a safetensors file: its header would take %s bytes, and the limit is 100 MB"
            .formatted(Long.toUnsignedString(length));
  }

  /** {@code offset} counts from the end of the header. */
  void read(ByteBuffer target, long offset) throws IOException {
    fill(target, dataStart + offset);
  }

  private void fill(ByteBuffer target, long position) throws IOException {
    try {
      while (target.hasRemaining()) {
        if (channel.read(target, position + target.position()) < 0) {
          throw changed();
        }
      }
    } catch (IOException failure) {
      throw new IOException("cannot read %s: %s".formatted(path, failure.getMessage()), failure);
    }
  }

  /** A file that is saved again while it is read would give a mix of two models. */
  void checkUnchanged() throws IOException {
    BasicFileAttributes now = Files.readAttributes(path, BasicFileAttributes.class);
    if (now.size() != opened.size() || !now.lastModifiedTime().equals(opened.lastModifiedTime())) {
      throw changed();
    }
  }

  private Failure changed() {
    return new Failure(Exit.OTHER, path + " changed while it was being read");
  }

  @Override
  public void close() throws IOException {
    channel.close();
  }
}
