package io.torchstore.cli.files;

import static java.nio.file.StandardOpenOption.CREATE_NEW;
import static java.nio.file.StandardOpenOption.WRITE;

import java.io.Closeable;
import java.io.IOException;
import java.nio.ByteBuffer;
import java.nio.channels.FileChannel;
import java.nio.file.Files;
import java.nio.file.Path;
import java.nio.file.StandardCopyOption;
import java.util.ArrayList;
import java.util.List;
import java.util.UUID;

/**
 * Files that are written under temporary names, and get their own once all are on disk. Owns those
 * not yet renamed, and removes them when it is closed or the process is told to end.
 */
final class Drafts implements Closeable {
  /** One of the files. Any thread may write to it. */
  record Draft(Path target, Path temporary, FileChannel channel) {
    void write(ByteBuffer source, long position) throws IOException {
      try {
        while (source.hasRemaining()) {
          channel.write(source, position + source.position());
        }
      } catch (IOException failure) {
        throw cannotWrite(failure);
      }
    }

    private void sync() throws IOException {
      try {
        channel.force(false);
        channel.close();
      } catch (IOException failure) {
        throw cannotWrite(failure);
      }
    }

    private IOException cannotWrite(IOException failure) {
      return new IOException(
          "cannot write %s: %s".formatted(target, failure.getMessage()), failure);
    }
  }

  private final String run = UUID.randomUUID().toString().substring(0, 8);
  private final List<Draft> drafts = new ArrayList<>();
  private boolean ended;

  Drafts() {
    Runtime.getRuntime().addShutdownHook(new Thread(this::discard));
  }

  synchronized Draft add(Path target) throws IOException {
    checkNotEnded();
    Files.createDirectories(target.toAbsolutePath().getParent());
    Path temporary =
        target.resolveSibling("export-%s-%d.partial".formatted(run, drafts.size() + 1));
    drafts.add(new Draft(target, temporary, FileChannel.open(temporary, CREATE_NEW, WRITE)));
    return drafts.getLast();
  }

  void sync() throws IOException {
    for (Draft each : drafts) {
      each.sync();
    }
  }

  /** Renames them in the order that they were added. A signal waits for all of this. */
  synchronized void commit(List<Path> removeBefore, List<Path> removeAfter) throws IOException {
    checkNotEnded();
    for (Path each : removeBefore) {
      Files.deleteIfExists(each);
    }
    for (Draft each : drafts) {
      Files.move(each.temporary, each.target, StandardCopyOption.ATOMIC_MOVE);
    }
    for (Path each : removeAfter) {
      Files.deleteIfExists(each);
    }
    // A crash could otherwise bring the old files back, after the export has said that it is done.
    try (var folder =
        FileChannel.open(drafts.getLast().target.toAbsolutePath().resolveSibling(""))) {
      folder.force(true);
    }
  }

  private void checkNotEnded() throws IOException {
    if (ended) {
      throw new IOException("the export was interrupted");
    }
  }

  private synchronized void discard() {
    ended = true;
    drafts.forEach(each -> each.temporary.toFile().delete());
  }

  @Override
  public void close() throws IOException {
    discard();
    for (Draft each : drafts) {
      each.channel.close();
    }
  }
}
