package io.torchstore.transport;

import io.torchstore.transport.remote.Leased;
import io.torchstore.wire.Delta;
import io.torchstore.wire.DeltaRequest;

/** A transport whose holder takes part in each read, and so can send only what has changed. */
public interface DeltaTransport extends RemoteTransport {
  /** Fails as a read does. */
  Delta readDelta(Leased piece, DeltaRequest request);
}
