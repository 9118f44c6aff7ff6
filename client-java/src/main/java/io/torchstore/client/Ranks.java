package io.torchstore.client;

import io.torchstore.protocol.Limits;

/**
 * One of the writers whose puts together make a version. It is Python's {@code ts.Ranks}, so ranks
 * in both languages can write one version.
 *
 * @param run the same on all ranks. A job that is started again may keep it.
 * @param rank from 0 to {@code size - 1}
 */
public record Ranks(String run, int rank, int size) {
  public Ranks {
    if (Checks.text("the run's name", run, Limits.RUN_NAME_BYTES).isEmpty()) {
      throw TorchStoreException.invalid("the run's name must not be empty");
    }
    if (rank < 0 || rank >= size || size > Limits.WRITERS) {
      throw TorchStoreException.invalid(
          "there is no rank %d of %d: ranks count from 0, and there are at most %d"
              .formatted(rank, size, Limits.WRITERS));
    }
  }
}
