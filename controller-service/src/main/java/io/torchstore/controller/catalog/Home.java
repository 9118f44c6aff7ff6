package io.torchstore.controller.catalog;

import io.torchstore.controller.placement.Pool;

/**
 * A pool that a piece counts against. Only one that is moving has a move's id and a source. It is
 * {@code written} once its volume has reported the piece's file.
 */
record Home(Pool pool, Stage stage, long move, String from, boolean written) {
  enum Stage {
    /** The piece's writer is filling it. */
    WRITING,
    /** Set aside for a replica. */
    PROMISED,
    /** The volume has been told to pull the piece. */
    MOVING,
    HELD
  }

  Home(Pool pool, Stage stage) {
    this(pool, stage, 0, "", false);
  }

  Home onDisk() {
    return new Home(pool, stage, move, from, true);
  }

  String volume() {
    return pool.volume();
  }

  boolean is(Stage other) {
    return stage == other;
  }

  boolean isEmpty() {
    return is(Stage.PROMISED) || is(Stage.MOVING);
  }
}
