package io.torchstore.controller.catalog;

/**
 * Tells one start of a writer from another. It is {@code shared} if all the ranks of that start
 * give the same id, and is otherwise a process. Put in controller.proto describes the rest.
 */
public record Instance(String id, boolean shared, String deadStart) {
  /** Its puts are not fenced. */
  public static final Instance UNKNOWN = new Instance("", false, "");

  boolean isKnown() {
    return !id.isEmpty();
  }
}
