package io.torchstore.controller.catalog;

import java.util.OptionalLong;

/** The puts that may meet. Each rank's n-th put in a series belongs to its n-th version. */
record Series(KeyName key, String run, int size, OptionalLong step) {
  static Series of(Put put) {
    return new Series(put.key(), put.writer().run(), put.writer().size(), put.step());
  }

  boolean isOfRun(Series other) {
    return size > 1 && size == other.size && run.equals(other.run);
  }
}
