package io.torchstore.controller.raft;

import static java.nio.charset.StandardCharsets.UTF_8;
import static java.nio.file.StandardOpenOption.CREATE;
import static java.nio.file.StandardOpenOption.WRITE;

import com.google.common.primitives.Longs;
import java.io.IOException;
import java.io.Reader;
import java.nio.channels.FileChannel;
import java.nio.file.Files;
import java.nio.file.Path;
import java.nio.file.attribute.PosixFilePermissions;
import java.util.Properties;

/**
 * Owns a member's folder, and what it records there besides Ratis's files: which store and group it
 * is of, and whether it may vote. docs/formats.md describes the file.
 */
final class MemberFile implements AutoCloseable {
  /** The floor of a member that has yet to hear from all the others. */
  static final long UNKNOWN = Long.MAX_VALUE;

  /** Of this file alone, so that a release that knows only an earlier catalog can still return. */
  private static final int FORMAT = 1;

  private final Path file;
  private volatile int members;
  private final FileChannel lock;
  private volatile String storeId = "";
  private volatile long floor = UNKNOWN;
  private volatile boolean votes;

  /** Without Ratis's folder the member has forgotten its promises, whatever the file says. */
  MemberFile(LogSettings settings, Path ratisFolder) throws IOException {
    file = settings.folder().resolve("member.properties");
    members = settings.size();
    Files.createDirectories(
        settings.folder(),
        PosixFilePermissions.asFileAttribute(PosixFilePermissions.fromString("rwx------")));
    lock = FileChannel.open(settings.folder().resolve("lock"), CREATE, WRITE);
    try {
      if (lock.tryLock() == null) {
        throw new IOException("another controller is using it");
      }
      if (!Files.exists(ratisFolder)) {
        Files.deleteIfExists(file);
      }
      if (Files.exists(file)) {
        load(settings);
      } else if (settings.isLone()) {
        admit(0, true);
      }
    } catch (IOException | RuntimeException failure) {
      lock.close();
      throw failure;
    }
  }

  private void load(LogSettings settings) throws IOException {
    var saved = new Properties();
    try (Reader text = Files.newBufferedReader(file)) {
      saved.load(text);
    }
    Formats.check(number(saved, "format"), file.getFileName());
    long size = number(saved, "members");
    if (settings.isLone() && size > 1) {
      throw new IOException(
          "it is of a group of %d. Start it with --peers, and `torchstore resize 1` first."
              .formatted(size));
    }
    members = Math.clamp(size, 1, settings.size());
    storeId = saved.getProperty("store", "");
    floor = number(saved, "floor");
    votes = Boolean.parseBoolean(saved.getProperty("votes"));
  }

  private long number(Properties saved, String name) throws IOException {
    Long number = Longs.tryParse(saved.getProperty(name, ""));
    if (number == null) {
      throw new IOException("%s has no number for \"%s\"".formatted(file.getFileName(), name));
    }
    return number;
  }

  /** Empty until the member has applied the store's first entry. */
  String storeId() {
    return storeId;
  }

  /** The latest term in which the member may have voted or followed before it lost its folder. */
  long floor() {
    return floor;
  }

  boolean votes() {
    return votes;
  }

  /** The size of its group, as far as it has addresses. */
  int members() {
    return members;
  }

  synchronized void resize(int size) throws IOException {
    if (size != members) {
      members = size;
      save(storeId, floor, votes);
    }
  }

  synchronized void admit(long newFloor, boolean mayVote) throws IOException {
    save(storeId, newFloor, mayVote);
  }

  synchronized void name(String store) throws IOException {
    save(store, floor, votes);
  }

  private void save(String store, long newFloor, boolean mayVote) throws IOException {
    String text =
        "format=%d\nmembers=%d\nstore=%s\nfloor=%d\nvotes=%b\n"
            .formatted(FORMAT, members, store, newFloor, mayVote);
    Formats.replace(file, out -> out.write(text.getBytes(UTF_8)));
    storeId = store;
    floor = newFloor;
    votes = mayVote;
  }

  @Override
  public void close() throws IOException {
    lock.close();
  }
}
