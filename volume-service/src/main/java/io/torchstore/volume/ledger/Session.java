package io.torchstore.volume.ledger;

import java.util.HashMap;
import java.util.List;
import java.util.Map;

/** One client's leases. Guarded by the ledger. */
public final class Session {
  enum Purpose {
    WRITE,
    READ,
    /** A view, a stream or a prefetch, which lasts as long as the client's program likes. */
    OPEN_ENDED_READ,
    /** A call that waits for copies or for the disk, and may read nothing yet. */
    FETCH
  }

  record Lease(Purpose purpose, List<Piece> pieces) {}

  final String clientId;

  /** A local client may have memory mapped, so only its socket's closing ends its leases. */
  final boolean local;

  final Map<Long, Lease> leases = new HashMap<>();
  long seenNanos;

  Session(String clientId, boolean local) {
    this.clientId = clientId;
    this.local = local;
  }

  boolean isWriting() {
    return leases.values().stream().anyMatch(lease -> lease.purpose == Purpose.WRITE);
  }
}
