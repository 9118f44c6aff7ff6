package io.torchstore.controller.catalog;

import com.google.common.primitives.ImmutableLongArray;

/** What makes a put a batch of a queue. controller.proto describes it as QueueItems. */
public record Items(ImmutableLongArray sizes, long maxItems, long maxBytes) {
  /** Follows the object's length. */
  static final int FIRST_OFFSET = Long.BYTES;

  int count() {
    return sizes.length();
  }
}
