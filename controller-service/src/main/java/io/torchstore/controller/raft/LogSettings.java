package io.torchstore.controller.raft;

import java.io.IOException;
import java.nio.file.Path;
import java.util.List;

/**
 * Where a member keeps the catalog's log, and who else does.
 *
 * @param kept whether the folder outlives the process
 * @param members each one's gRPC address, in the same order on all; none for a lone controller. A
 *     group begins with all of them, and may later be only the first ones.
 * @param self this member's place among them
 */
public record LogSettings(Path folder, boolean kept, List<String> members, int self) {
  public static LogSettings lone(Path folder, boolean kept) {
    return new LogSettings(folder, kept, List.of(), 0);
  }

  public boolean isLone() {
    return size() == 1;
  }

  /** Whether anyone would ever read the log. */
  boolean isReplayed() {
    return kept || !isLone();
  }

  IOException tooFewFor(int size) {
    return new IOException(
        "its group has %d members or more, and --peers names %d".formatted(size, size()));
  }

  int size() {
    return Math.max(1, members.size());
  }
}
