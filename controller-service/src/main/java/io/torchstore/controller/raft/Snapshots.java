package io.torchstore.controller.raft;

import static java.util.Objects.requireNonNull;

import java.io.IOException;
import java.nio.file.Files;
import java.nio.file.Path;
import java.util.List;
import java.util.regex.Pattern;
import java.util.stream.Stream;
import org.apache.ratis.server.protocol.TermIndex;
import org.apache.ratis.server.storage.FileInfo;
import org.apache.ratis.server.storage.RaftStorage;
import org.apache.ratis.statemachine.SnapshotRetentionPolicy;
import org.apache.ratis.statemachine.StateMachineStorage;
import org.apache.ratis.statemachine.impl.SingleFileSnapshotInfo;
import org.jspecify.annotations.Nullable;

/**
 * A member's folder of snapshots, of which the latest counts. Ratis's own would prefer an older one
 * that has an MD5 file beside it, and takes a folder that it cannot read for an empty one.
 */
final class Snapshots implements StateMachineStorage {
  /** Ratis puts the MD5 file beside one that it receives. */
  private static final Pattern NAME = Pattern.compile("snapshot\\.(\\d+)_(\\d+)(\\.md5)?");

  private record Saved(Path file, TermIndex last, boolean isDigest) {}

  private volatile @Nullable Path folder;
  private volatile @Nullable SingleFileSnapshotInfo latest;

  @Override
  public void init(RaftStorage storage) {
    folder = storage.getStorageDir().getStateMachineDir().toPath();
  }

  Path fileFor(TermIndex last) {
    return requireNonNull(folder).resolve("snapshot." + last.getTerm() + "_" + last.getIndex());
  }

  /** Looks at the folder again. */
  @Nullable SingleFileSnapshotInfo refresh() throws IOException {
    for (Saved each : list()) {
      if (!each.isDigest && each.last.getIndex() > latestIndex()) {
        latest = new SingleFileSnapshotInfo(new FileInfo(each.file, null), each.last);
      }
    }
    return latest;
  }

  @Override
  public @Nullable SingleFileSnapshotInfo getLatestSnapshot() {
    return latest;
  }

  @Override
  public void cleanupOldSnapshots(SnapshotRetentionPolicy unused) throws IOException {
    for (Saved each : list()) {
      if (each.last.getIndex() < latestIndex()) {
        Files.deleteIfExists(each.file);
      }
    }
  }

  @Override
  public void format() {}

  private long latestIndex() {
    SingleFileSnapshotInfo known = latest;
    return known == null ? -1 : known.getIndex();
  }

  private List<Saved> list() throws IOException {
    try (Stream<Path> files = Files.list(requireNonNull(folder))) {
      return files.flatMap(Snapshots::parse).toList();
    }
  }

  private static Stream<Saved> parse(Path file) {
    var name = NAME.matcher(file.getFileName().toString());
    if (!name.matches()) {
      return Stream.empty();
    }
    var last = TermIndex.valueOf(Long.parseLong(name.group(1)), Long.parseLong(name.group(2)));
    return Stream.of(new Saved(file, last, name.group(3) != null));
  }
}
