package io.torchstore.transport.ucx;

import io.torchstore.protocol.StoreException;
import java.util.ArrayDeque;
import java.util.Deque;
import java.util.List;
import java.util.concurrent.CountDownLatch;
import org.jspecify.annotations.Nullable;

/** One caller's operations on one peer. Once it has ended, none touches local memory. */
final class Batch {
  /** An operation, and the memory whose key it needs. */
  record Step(Remote remote, Wire.Operation operation) {}

  final CountDownLatch ended = new CountDownLatch(1);
  final Deque<Step> waiting;
  int underWay;
  private @Nullable StoreException error;

  Batch(List<Step> steps) {
    waiting = new ArrayDeque<>(steps);
  }

  @Nullable StoreException error() {
    return error;
  }

  void fail(StoreException cause) {
    error = error == null ? cause : error;
  }

  boolean hasMore() {
    return error == null && !waiting.isEmpty();
  }
}
