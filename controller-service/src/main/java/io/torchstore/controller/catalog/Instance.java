package io.torchstore.controller.catalog;

import java.util.OptionalLong;

/**
 * Tells one start of a writer from another. One with an age is a process, and one without is shared
 * by all the ranks of its start. Put in controller.proto describes the rest.
 */
public record Instance(String id, OptionalLong ageMillis, String deadStart) {
  /** Its puts are not fenced. */
  public static final Instance UNKNOWN = new Instance("", OptionalLong.empty(), "");

  boolean isKnown() {
    return !id.isEmpty();
  }

  boolean isShared() {
    return ageMillis.isEmpty();
  }

  /** One that is shared may have begun at any time. */
  long beganMillis(long nowMillis) {
    return isShared() ? 0 : nowMillis - ageMillis.getAsLong();
  }
}
