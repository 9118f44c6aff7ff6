package io.torchstore.volume.ledger;

import com.google.common.collect.HashMultiset;
import com.google.common.collect.Multiset;
import io.torchstore.volume.arena.Arenas;
import java.time.Duration;
import java.util.HashMap;
import java.util.LinkedHashMap;
import java.util.Map;
import java.util.Optional;
import org.jspecify.annotations.Nullable;

/**
 * Owns the pages of pieces that are gone, but that a reader has named as its base for the next
 * delta. They count as free, and go to any piece that needs them, even in the middle of a read: the
 * delta then fails its checksum. Guarded by the ledger.
 */
final class Bases {
  static final Duration KEPT = Duration.ofHours(1);
  private static final int MOST_SERIES = 65_536;

  private record Named(long piece, long nanos) {}

  private final Arenas arenas;
  private final LinkedHashMap<String, Named> bySeries = new LinkedHashMap<>();
  private final Multiset<Long> named = HashMultiset.create();
  private final LinkedHashMap<Long, Piece> retired = new LinkedHashMap<>();
  private final Map<String, Long> bytesByPool = new HashMap<>();

  Bases(Arenas arenas) {
    this.arenas = arenas;
  }

  void name(String series, long piece, long nowNanos) {
    named.add(piece);
    forget(bySeries.putLast(series, new Named(piece, nowNanos)));
    expire(nowNanos);
  }

  void expire(long nowNanos) {
    while (bySeries.size() > MOST_SERIES
        || (!bySeries.isEmpty()
            && nowNanos - bySeries.firstEntry().getValue().nanos > KEPT.toNanos())) {
      forget(bySeries.pollFirstEntry().getValue());
    }
  }

  private void forget(@Nullable Named old) {
    if (old != null && named.remove(old.piece, 1) == 1) {
      free(retired.remove(old.piece));
    }
  }

  Optional<Long> idOf(String series) {
    return Optional.ofNullable(bySeries.get(series)).map(Named::piece);
  }

  @Nullable Piece retired(long id) {
    return retired.get(id);
  }

  /** Takes over the pages of a piece that has left the table. */
  void retire(Piece piece) {
    bytesByPool.merge(piece.gpu(), piece.footprint(), Long::sum);
    free(piece.sealed && named.contains(piece.id()) ? retired.put(piece.id(), piece) : piece);
  }

  long bytes(String gpu) {
    return bytesByPool.getOrDefault(gpu, 0L);
  }

  /** Frees the oldest, until the pool has that much. */
  void makeWay(String gpu, long footprintBytes) {
    for (var all = retired.values().iterator();
        all.hasNext() && arenas.pool(gpu).freeBytes() < footprintBytes; ) {
      Piece piece = all.next();
      if (piece.gpu().equals(gpu)) {
        all.remove();
        free(piece);
      }
    }
  }

  private void free(@Nullable Piece piece) {
    if (piece != null) {
      bytesByPool.merge(piece.gpu(), -piece.footprint(), Long::sum);
      arenas.pool(piece.gpu()).free(piece.extents());
    }
  }
}
