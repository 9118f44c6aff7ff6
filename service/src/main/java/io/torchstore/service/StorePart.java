package io.torchstore.service;

import io.torchstore.protocol.StoreException;
import java.nio.file.Path;
import java.util.List;
import java.util.concurrent.CompletableFuture;

/** A controller, or the volumes of a process. They start in their order, and stop in reverse. */
public interface StorePart {
  /** Follows the opening of the gRPC port. Completes once it takes calls. */
  CompletableFuture<?> start(int port);

  /** Completes if it cannot go on. */
  CompletableFuture<StoreException> failure();

  /** Whether it waits for another service, and so may never take calls. */
  boolean joinsAnother();

  default List<Path> sockets() {
    return List.of();
  }

  /** The ports are still open. It follows every {@code start}, also one that threw. */
  void stop();
}
