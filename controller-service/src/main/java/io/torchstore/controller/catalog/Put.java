package io.torchstore.controller.catalog;

import java.util.OptionalLong;

/** One writer's attempt to add its piece to a version. */
public record Put(String id, KeyName key, Writer writer, OptionalLong step) {
  /** Whether its version is found by counting each rank's puts, for want of a step. */
  boolean isCounted() {
    return writer.size() > 1 && step.isEmpty();
  }
}
