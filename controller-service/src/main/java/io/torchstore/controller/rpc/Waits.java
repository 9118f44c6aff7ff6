package io.torchstore.controller.rpc;

import io.grpc.Context;
import io.torchstore.protocol.StoreException;
import java.util.concurrent.CompletableFuture;
import java.util.concurrent.CompletionException;

/** For a gRPC call that stays open until something happens. */
final class Waits {
  private Waits() {}

  /** Runs when the call is answered, cancelled or past its deadline. */
  static void onCallEnd(Runnable action) {
    Context.current().addListener(_ -> action.run(), Runnable::run);
  }

  /** A refusal is thrown as itself. */
  static <T> T join(CompletableFuture<T> future) {
    try {
      return future.join();
    } catch (CompletionException failure) {
      throw failure.getCause() instanceof StoreException refusal ? refusal : failure;
    }
  }
}
