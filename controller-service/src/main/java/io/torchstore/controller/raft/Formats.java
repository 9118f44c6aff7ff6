package io.torchstore.controller.raft;

import static java.util.Objects.requireNonNull;

import io.torchstore.controller.catalog.Records;
import java.io.BufferedOutputStream;
import java.io.IOException;
import java.io.OutputStream;
import java.nio.channels.FileChannel;
import java.nio.file.Files;
import java.nio.file.Path;
import java.nio.file.StandardCopyOption;
import org.apache.ratis.util.function.CheckedConsumer;

/**
 * What all of a member's own files share: the version check, and a write that is all or nothing.
 */
final class Formats {
  private Formats() {}

  static void check(long format, Object what) throws IOException {
    if (format > Records.FORMAT) {
      throw new IOException(
          "%s has format %d, and this release reads up to %d. Run a later release."
              .formatted(what, format, Records.FORMAT));
    }
  }

  static void replace(Path file, CheckedConsumer<OutputStream, IOException> content)
      throws IOException {
    Path draft = file.resolveSibling("draft");
    try (var out = new BufferedOutputStream(Files.newOutputStream(draft), 1 << 16)) {
      content.accept(out);
    }
    sync(draft);
    Files.move(draft, file, StandardCopyOption.ATOMIC_MOVE);
    sync(requireNonNull(file.getParent()));
  }

  static void sync(Path path) throws IOException {
    try (var channel = FileChannel.open(path)) {
      channel.force(true);
    }
  }
}
