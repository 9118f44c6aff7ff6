package io.torchstore.transport.ucx;

import io.torchstore.wire.UcxHandle;
import org.jspecify.annotations.Nullable;
import org.openucx.jucx.ucp.UcpEndpoint;
import org.openucx.jucx.ucp.UcpRemoteKey;

/** A way to carry out gets and puts. All but {@link #register} is for the calling {@link Loop}. */
interface Wire {
  /** One get or put, at an offset of a peer's memory. */
  record Operation(boolean puts, UcxHandle remote, long offset, Local local) {}

  enum Status {
    UNDER_WAY,
    LANDED,
    /** The peer has withdrawn the memory, and the endpoint is still good. */
    REFUSED,
    FAILED
  }

  interface Progress {
    /** Once it is final, local memory is left alone. */
    Status status();

    /** Leaves local memory alone from now on, or says that only closing the endpoint would. */
    boolean abandon();

    /** Its endpoint has been closed. */
    void lose();
  }

  int operationBytes();

  /** The most that is under way with one peer. */
  int windowBytes();

  /** {@code lasts} promises that the memory stays mapped even after the registration. */
  Registration register(Local memory, boolean lasts);

  Progress start(Operation operation, UcpEndpoint endpoint, @Nullable UcpRemoteKey key);
}
