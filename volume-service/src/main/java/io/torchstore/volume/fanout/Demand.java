package io.torchstore.volume.fanout;

import com.google.protobuf.ByteString;
import io.torchstore.volume.ledger.LeaseId;
import io.torchstore.wire.FetchRequest;
import java.util.HashSet;
import java.util.LinkedHashMap;
import java.util.SequencedMap;
import java.util.Set;

/**
 * Owns the count of how much of each piece this node's readers want. Pulling a whole piece for one
 * reader of a quarter would move four times its bytes.
 */
final class Demand {
  static final int REMEMBERED = 16_384;

  private static final double MUCH = 0.4;
  private static final int LEASES = 256;

  private static final class Tally {
    final boolean lastWasMuch;
    final Set<LeaseId> counted = new HashSet<>();
    double share;

    Tally(boolean lastWasMuch) {
      this.lastWasMuch = lastWasMuch;
    }

    boolean isMuch() {
      return share >= MUCH;
    }
  }

  private final LinkedHashMap<Long, Tally> byPiece = new LinkedHashMap<>();
  private final LinkedHashMap<ByteString, Tally> lastByLayout = new LinkedHashMap<>();

  /** Adds a reader's want, once for each lease. Returns whether the piece is worth pulling. */
  synchronized boolean add(LeaseId lease, FetchRequest.Wanted wanted) {
    if (wanted.getWantedBytes() == 0 || wanted.getSizeBytes() == 0) {
      return false;
    }
    Tally tally = byPiece.get(wanted.getPiece());
    if (tally == null) {
      Tally last = lastByLayout.get(wanted.getLayout());
      tally = new Tally(last != null && last.isMuch());
      remember(byPiece, wanted.getPiece(), tally);
      remember(lastByLayout, wanted.getLayout(), tally);
    }
    if (!tally.isMuch() && tally.counted.add(lease)) {
      tally.share += (double) wanted.getWantedBytes() / wanted.getSizeBytes();
    }
    if (tally.isMuch() || tally.counted.size() > LEASES) {
      tally.counted.clear();
    }
    return tally.isMuch() || tally.lastWasMuch;
  }

  private static <K> void remember(SequencedMap<K, Tally> recent, K key, Tally tally) {
    recent.putLast(key, tally);
    if (recent.size() > REMEMBERED) {
      recent.pollFirstEntry();
    }
  }
}
