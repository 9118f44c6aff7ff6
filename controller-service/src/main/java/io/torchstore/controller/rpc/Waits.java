package io.torchstore.controller.rpc;

import io.grpc.Context;

/** For a gRPC call that stays open until something happens. */
final class Waits {
  private Waits() {}

  /** Runs when the call is answered, cancelled or past its deadline. */
  static void onCallEnd(Runnable action) {
    Context.current().addListener(_ -> action.run(), Runnable::run);
  }
}
