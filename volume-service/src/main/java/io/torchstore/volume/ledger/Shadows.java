package io.torchstore.volume.ledger;

import static java.util.Objects.requireNonNull;
import static java.util.concurrent.TimeUnit.MILLISECONDS;

import com.google.common.collect.BiMap;
import com.google.common.collect.HashBiMap;
import io.torchstore.transport.memory.Spans;
import io.torchstore.volume.arena.Arenas;
import io.torchstore.volume.arena.Extent;
import java.util.LinkedHashMap;
import java.util.List;
import java.util.Map;
import java.util.concurrent.Executors;
import java.util.concurrent.ScheduledExecutorService;
import java.util.function.ToLongFunction;
import org.slf4j.Logger;
import org.slf4j.LoggerFactory;

/**
 * Lets a GPU pool that holds a model only once take each of its versions. A sealed piece there is
 * copied to free host memory in the background. The next of its series, for which the catalog has
 * found room on the host, then trades places with it at once. Owns those copies, which count as
 * free, and the list of pieces that are not in the pool which the catalog counts them against.
 * Guarded by the ledger.
 */
final class Shadows {
  private static final Logger LOG = LoggerFactory.getLogger(Shadows.class);
  private static final long LEAST_BYTES = 1 << 20;

  /** The commit frees an older version, whose pages are then reused, and none are added. */
  private static final long AFTER_SEAL_MILLIS = 20;

  /** Whoever needs the pages waits for one such step. */
  private static final int STEP_BYTES = 64 << 20;

  private static final class Shadow {
    final List<Extent> extents;
    volatile boolean isReady;
    private volatile boolean isDropped;

    Shadow(List<Extent> extents) {
      this.extents = extents;
    }

    void fill(Spans source, Spans target) {
      source.pin(target);
      for (long done = 0; done < source.sizeBytes() && !isDropped; done += STEP_BYTES) {
        step(source, target, done);
      }
      isReady = true;
    }

    private synchronized void step(Spans source, Spans target, long offset) {
      if (!isDropped) {
        source.copyTo(target, offset, (int) Math.min(STEP_BYTES, source.sizeBytes() - offset));
      }
    }

    /** Nothing is written to its pages afterwards. */
    void drop() {
      isDropped = true;
      synchronized (this) {
        isReady = false;
      }
    }
  }

  private final Arenas arenas;
  private final Object lock;
  private final ScheduledExecutorService copier =
      Executors.newSingleThreadScheduledExecutor(
          Thread.ofPlatform().daemon().name("shadows").factory());

  /** Each series' last piece, if that is on a GPU. */
  private final BiMap<Long, Piece> latest = HashBiMap.create();

  private final Map<Piece, Shadow> shadows = new LinkedHashMap<>();

  /** With the pool that each counts against. */
  private final Map<Piece, String> displaced = new LinkedHashMap<>();

  private long bytes;

  Shadows(Arenas arenas, Object lock) {
    this.lock = lock;
    this.arenas = arenas;
  }

  long bytes() {
    return bytes;
  }

  /** Makes what trades it can for a piece that the catalog has placed, and says where it goes. */
  String poolFor(String counted, String writerGpu, long series, ToLongFunction<String> missingIn) {
    Piece last = latest.get(series);
    if (counted.equals(Arenas.HOST)
        && last != null
        && last.gpu().equals(writerGpu)
        && missingIn.applyAsLong(writerGpu) <= last.footprint()
        && moveToHost(last)) {
      return writerGpu;
    }
    List<Piece> guests =
        displaced.keySet().stream().filter(it -> it.gpu().equals(counted)).toList();
    for (Piece guest : guests) {
      if (missingIn.applyAsLong(counted) > 0) {
        moveToHost(guest);
      }
    }
    // It borrows the room that the catalog keeps for a guest which cannot leave.
    return guests.stream()
        .filter(guest -> guest.gpu().equals(counted) && missingIn.applyAsLong(counted) > 0)
        .map(guest -> requireNonNull(displaced.get(guest)))
        .filter(pool -> pool.equals(Arenas.HOST) || missingIn.applyAsLong(pool) <= 0)
        .findFirst()
        .orElse(counted);
  }

  private boolean moveToHost(Piece piece) {
    Shadow shadow = shadows.get(piece);
    if (shadow == null || !shadow.isReady || !piece.isIdle()) {
      return false;
    }
    String counted = displaced.getOrDefault(piece, piece.gpu());
    shadows.remove(piece);
    bytes -= piece.footprint();
    latest.inverse().remove(piece);
    arenas.pool(piece.gpu()).free(piece.extents());
    piece.moveTo(Arenas.HOST, shadow.extents);
    displaced.remove(piece);
    placed(piece, counted, 0);
    return true;
  }

  void placed(Piece piece, String counted, long series) {
    if (!counted.equals(piece.gpu())) {
      displaced.put(piece, counted);
    }
    if (series != 0 && !piece.gpu().equals(Arenas.HOST) && piece.sizeBytes() >= LEAST_BYTES) {
      latest.forcePut(series, piece);
    }
  }

  @SuppressWarnings("FutureReturnValueIgnored") // Without its copy, a piece only stays where it is.
  void sealed(Piece piece) {
    if (latest.containsValue(piece)) {
      String gpu = piece.gpu();
      copier.schedule(() -> beginAll(gpu), AFTER_SEAL_MILLIS, MILLISECONDS);
    }
  }

  /** If the pool has no room for each of its series twice. */
  private void beginAll(String gpu) {
    synchronized (lock) {
      List<Piece> there = latest.values().stream().filter(it -> it.gpu().equals(gpu)).toList();
      boolean isTight =
          2 * there.stream().mapToLong(Piece::footprint).sum() > arenas.pool(gpu).capacityBytes();
      for (Piece each : there) {
        if ((isTight || displaced.containsKey(each)) && each.sealed && !shadows.containsKey(each)) {
          arenas
              .pool(Arenas.HOST)
              .allocate(each.sizeBytes())
              .ifPresent(it -> begin(each, new Shadow(it)));
        }
      }
    }
  }

  private void begin(Piece piece, Shadow shadow) {
    shadows.put(piece, shadow);
    bytes += piece.footprint();
    Spans source = piece.bytesIn(arenas);
    copier.execute(() -> {
      try {
        arenas.warm(shadow.extents);
        shadow.fill(source, arenas.spans(shadow.extents));
      } catch (RuntimeException failure) {
        LOG.warn("A piece could not be copied to the host, and stays on its GPU.", failure);
      }
    });
  }

  /** Drops the oldest copies, until the host's pool has that much. */
  void makeWay(long footprintBytes) {
    while (!shadows.isEmpty() && arenas.pool(Arenas.HOST).freeBytes() < footprintBytes) {
      drop(shadows.keySet().iterator().next());
    }
  }

  void freed(Piece piece) {
    drop(piece);
    latest.inverse().remove(piece);
    displaced.remove(piece);
  }

  private void drop(Piece piece) {
    Shadow shadow = shadows.remove(piece);
    if (shadow != null) {
      shadow.drop();
      bytes -= piece.footprint();
      arenas.pool(Arenas.HOST).free(shadow.extents);
    }
  }
}
