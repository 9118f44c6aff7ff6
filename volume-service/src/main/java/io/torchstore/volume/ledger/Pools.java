package io.torchstore.volume.ledger;

import com.google.common.cache.CacheBuilder;
import io.torchstore.protocol.Limits;
import io.torchstore.volume.arena.Allocator;
import io.torchstore.volume.arena.Arenas;
import io.torchstore.volume.arena.Extent;
import io.torchstore.wire.PrepareRequest;
import io.torchstore.wire.ReserveRequest;
import java.time.Duration;
import java.util.List;
import java.util.Map;
import java.util.Optional;
import java.util.function.Function;
import java.util.function.ToLongFunction;

/** The ledger's rules for which pool a writer's piece goes to, and for growing that beforehand. */
public final class Pools {
  /** For a writer that has said what it will need, and has not put since. */
  private static final Duration EXPECTED = Duration.ofMinutes(30);

  private static final int MOST_EXPECTED = 4096;

  private record Expected(String gpu, long sizeBytes, int pieces) {}

  private final Ledger ledger;
  private final Arenas arenas;
  private final Map<Long, Expected> bySeries =
      CacheBuilder.newBuilder()
          .maximumSize(MOST_EXPECTED)
          .expireAfterWrite(EXPECTED)
          .<Long, Expected>build()
          .asMap();

  public Pools(Ledger ledger, Arenas arenas) {
    this.ledger = ledger;
    this.arenas = arenas;
  }

  /** {@code reserve} takes pages in the pool that it is given, and runs under the ledger's lock. */
  public Optional<Piece> reserve(
      LeaseId id, ReserveRequest request, Function<String, Optional<Piece>> reserve) {
    synchronized (ledger) {
      PieceTable table = ledger.pieceTable;
      String counted = request.getGpu();
      // A disk keeps each piece with the name of its pool.
      long series = table.backing.equals(Backing.NONE) ? request.getSeries() : 0;
      bySeries.remove(request.getSeries());
      if (ledger.has(request.getPiece())) {
        return reserve.apply(counted);
      }
      String pool =
          ledger.spareOf(id).isPresent()
              ? counted
              : table.shadows.poolFor(
                  counted,
                  request.getWriterGpu(),
                  series,
                  gpu -> table.missingBytes(gpu, request.getSizeBytes()));
      Optional<Piece> piece = reserve.apply(pool);
      piece.ifPresent(it -> table.shadows.placed(it, counted, series));
      return piece;
    }
  }

  /** It is slow. Returns the pool's arenas that have been touched. */
  public List<Extent> prepare(PrepareRequest request) {
    String gpu = request.getGpu();
    long sizeBytes = request.getSizeBytes();
    if (sizeBytes > 0) {
      Limits.check("the size of a piece", sizeBytes, arenas.pool(gpu).capacityBytes());
      Limits.check("the number of pieces", request.getPieces(), Limits.PAGE_ITEMS);
      bySeries.put(request.getSeries(), new Expected(gpu, sizeBytes, request.getPieces()));
      grow(gpu, sizeBytes, expected(gpu, it -> it.sizeBytes * it.pieces));
      long twice = 2 * expected(gpu, Expected::sizeBytes);
      if (!gpu.equals(Arenas.HOST) && twice > arenas.pool(gpu).capacityBytes()) {
        // Their versions will trade places with the host's.
        grow(Arenas.HOST, sizeBytes, twice);
        arenas.spans(arenas.warmed(gpu)).pin(arenas.spans(arenas.warmed(Arenas.HOST)));
      }
    }
    return arenas.warmed(gpu);
  }

  private long expected(String gpu, ToLongFunction<Expected> bytes) {
    return bySeries.values().stream().filter(it -> it.gpu.equals(gpu)).mapToLong(bytes).sum();
  }

  private void grow(String gpu, long stepBytes, long spareBytes) {
    Allocator pool = arenas.pool(gpu);
    while (true) {
      Extent added;
      synchronized (ledger) {
        long ungrownBytes = pool.capacityBytes() - pool.grownBytes();
        if (ungrownBytes == 0 || ledger.pieceTable.freeBytes(gpu) - ungrownBytes >= spareBytes) {
          return;
        }
        added = pool.grow(stepBytes);
      }
      arenas.warm(List.of(added));
    }
  }
}
