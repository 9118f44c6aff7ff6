package io.torchstore.transport.ucx;

import static io.torchstore.wire.VolumeGrpc.getRenewMethod;

import io.torchstore.protocol.StoreException;
import io.torchstore.transport.remote.Leased;
import io.torchstore.wire.ErrorCode;
import java.time.Duration;

/**
 * Whether UCX connects with a holder in one direction. Two hosts may each have RDMA, and no fabric
 * in common. Such a holder still answers calls.
 */
final class Contact {
  private static final Duration PROBE = Duration.ofSeconds(2);

  private volatile boolean isMade;

  boolean isMade() {
    return isMade;
  }

  /** Throws TRANSPORT_UNAVAILABLE if no move has worked yet, and another transport would. */
  void run(Leased piece, Runnable move) {
    String whyNot = isMade ? "" : piece.session().setbacks().cause(this);
    if (!whyNot.isEmpty()) {
      throw Library.unavailable(whyNot);
    }
    try {
      move.run();
      isMade = true;
    } catch (StoreException failure) {
      boolean isUnreached =
          failure.code() == ErrorCode.UNAVAILABLE
              || failure.code() == ErrorCode.TRANSPORT_UNAVAILABLE;
      if (isMade || !isUnreached || Thread.currentThread().isInterrupted()) {
        throw failure;
      }
      piece.session().ask(getRenewMethod(), piece.lease().getCaller(), PROBE);
      whyNot =
          "UCX does not connect with the holder, which answers otherwise: " + failure.getMessage();
      piece.session().setbacks().note(this, whyNot);
      throw Library.unavailable(whyNot);
    }
  }
}
