package io.torchstore.volume.ledger;

import io.torchstore.protocol.access.Bearer;
import io.torchstore.transport.local.RecallPage;
import java.util.ArrayList;
import java.util.HashMap;
import java.util.List;
import java.util.Map;
import java.util.Optional;
import java.util.OptionalLong;
import java.util.stream.Stream;
import org.jspecify.annotations.Nullable;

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

  /**
   * A lease that has been ended, but whose memory the client may be using.
   *
   * @param dueNanos when that is taken, unless it must stay until the client lets go
   */
  record Recalled(long number, Lease lease, OptionalLong dueNanos) {}

  final String clientId;

  /** A local client may have memory mapped, so no silence ends its leases. */
  final boolean local;

  /** Empty unless the client is local, and looks there after each copy. */
  final Optional<RecallPage> recalls;

  final Map<Long, Lease> leases = new HashMap<>();
  final List<Recalled> recalled = new ArrayList<>();
  String process = "";

  /** As of its last call. Null for the volume's own work. */
  @Nullable Bearer bearer;

  long seenNanos;

  /** When that token was last known to be valid. */
  long validNanos;

  long holdingSinceNanos;

  Session(String clientId, boolean local, Optional<RecallPage> recalls) {
    this.clientId = clientId;
    this.local = local;
    this.recalls = recalls;
  }

  boolean isWriting() {
    return leases.values().stream().anyMatch(lease -> lease.purpose == Purpose.WRITE);
  }

  boolean isHolding() {
    return !leases.isEmpty() || !recalled.isEmpty();
  }

  Stream<Lease> allLeases() {
    return Stream.concat(leases.values().stream(), recalled.stream().map(Recalled::lease));
  }
}
