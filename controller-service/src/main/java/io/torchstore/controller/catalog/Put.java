package io.torchstore.controller.catalog;

import java.util.OptionalLong;

/** One writer's attempt to add a piece to a version. controller.proto describes the last two. */
public record Put(
    String id, KeyName key, Writer writer, OptionalLong step, String follows, boolean more) {
  boolean isFirst() {
    return follows.isEmpty();
  }

  /** Whether the writer can make it again, into the same version. */
  boolean isRepeatable() {
    return !isCounted() && isFirst() && !more;
  }

  /** Whether its version is found by counting each rank's puts, for want of a step. */
  boolean isCounted() {
    return writer.size() > 1 && step.isEmpty();
  }
}
