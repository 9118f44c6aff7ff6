package io.torchstore.volume.fanout;

import com.google.protobuf.ByteString;
import io.torchstore.volume.ledger.LeaseId;
import io.torchstore.wire.FetchRequest;
import java.util.HashSet;
import java.util.LinkedHashMap;
import java.util.SequencedMap;
import java.util.Set;
import org.jspecify.annotations.Nullable;

/**
 * Owns the count of how much of each piece this node's readers want. Pulling a whole piece for one
 * reader of a quarter would move four times its bytes.
 */
public final class Demand {
  static final int REMEMBERED = 16_384;

  /** A pull then moves at most a fifth more than the readers would. */
  private static final double MOST = 0.85;

  /** With nothing to go by, a reader of that much is taken for the first of several. */
  private static final double MUCH = 0.4;

  private static final int LEASES = 256;

  private static final class Tally {
    final Set<LeaseId> counted = new HashSet<>();
    final long sizeBytes;
    final double enough;
    long wantedBytes;

    Tally(long sizeBytes, @Nullable Tally last) {
      this.sizeBytes = sizeBytes;
      enough = last == null ? MUCH : last.has(MOST) ? 0 : MOST;
    }

    boolean has(double share) {
      return wantedBytes >= share * sizeBytes;
    }
  }

  private final LinkedHashMap<Long, Tally> byPiece = new LinkedHashMap<>();
  private final LinkedHashMap<ByteString, Tally> lastByLayout = new LinkedHashMap<>();

  /** Adds a reader's want, once for each lease. Returns whether the piece is worth pulling. */
  public synchronized boolean add(LeaseId lease, FetchRequest.Wanted wanted) {
    if (wanted.getWantedBytes() == 0 || wanted.getSizeBytes() == 0) {
      return false;
    }
    Tally tally = byPiece.get(wanted.getPiece());
    if (tally == null) {
      tally = new Tally(wanted.getSizeBytes(), lastByLayout.get(wanted.getLayout()));
      remember(byPiece, wanted.getPiece(), tally);
      remember(lastByLayout, wanted.getLayout(), tally);
    }
    if (!tally.has(MOST) && tally.counted.add(lease)) {
      tally.wantedBytes += wanted.getWantedBytes();
    }
    if (tally.has(MOST) || tally.counted.size() > LEASES) {
      tally.counted.clear();
    }
    return tally.has(tally.enough);
  }

  /** What readers will take from other nodes if they want as much of the next piece. */
  public synchronized long partialBytes(long piece) {
    Tally tally = byPiece.get(piece);
    return tally == null || tally.has(MOST) ? 0 : tally.wantedBytes;
  }

  private static <K> void remember(SequencedMap<K, Tally> recent, K key, Tally tally) {
    recent.putLast(key, tally);
    if (recent.size() > REMEMBERED) {
      recent.pollFirstEntry();
    }
  }
}
