package io.torchstore.client;

import io.torchstore.protocol.plan.Copy;
import java.util.List;
import java.util.Optional;
import java.util.function.Consumer;

/** Where the bytes of a put come from. */
sealed interface Source permits HeldSource, StreamedSource {
  /** Some of the copies that fill a piece. */
  record Load(List<Copy> copies, Optional<Unread> unread) {}

  /**
   * Has every load of a piece moved, perhaps several at once, and completes a rank's checksums. If
   * it throws, the piece must not be sealed.
   */
  void fill(List<Integer> skipped, Optional<RankChecksums> checksums, Consumer<Load> move);
}
