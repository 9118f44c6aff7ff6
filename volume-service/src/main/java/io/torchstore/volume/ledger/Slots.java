package io.torchstore.volume.ledger;

import static java.util.Objects.requireNonNull;

import com.google.common.collect.HashMultiset;
import com.google.common.collect.LinkedHashMultimap;
import com.google.common.collect.Multiset;
import com.google.common.collect.SetMultimap;
import io.torchstore.protocol.Limits;
import io.torchstore.volume.arena.Arenas;
import io.torchstore.volume.arena.Extent;
import java.util.ArrayDeque;
import java.util.ArrayList;
import java.util.BitSet;
import java.util.Comparator;
import java.util.Deque;
import java.util.HashMap;
import java.util.List;
import java.util.Map;
import java.util.function.Function;
import org.jspecify.annotations.Nullable;

/**
 * Owns the host pages that small pieces share, each cut into slots of one size. The catalog counts
 * only the slots in use, so pieces are moved together when their pages are needed. Guarded by the
 * ledger.
 */
final class Slots {
  private static final class Page {
    final Extent extent;
    final int slotBytes;
    final @Nullable Piece[] pieces;
    final BitSet used = new BitSet();

    Page(Extent extent, int slotBytes) {
      this.extent = extent;
      this.slotBytes = slotBytes;
      pieces = new Piece[Limits.PAGE_BYTES / slotBytes];
    }

    List<Extent> freeSlot() {
      long offset = extent.offset() + (long) used.nextClearBit(0) * slotBytes;
      return List.of(new Extent(extent.arena(), offset, slotBytes));
    }

    boolean isFull() {
      return used.cardinality() == pieces.length;
    }
  }

  private final Arenas arenas;
  private final Map<Extent, Page> pages = new HashMap<>();

  /** By the size of their slots. */
  private final SetMultimap<Integer, Page> unfilled = LinkedHashMultimap.create();

  private final Multiset<Integer> freeSlots = HashMultiset.create();

  Slots(Arenas arenas) {
    this.arenas = arenas;
  }

  static boolean suit(long sizeBytes) {
    return Limits.packedFootprint(sizeBytes) < Limits.footprint(sizeBytes);
  }

  private static int slotBytes(long sizeBytes) {
    return (int) Limits.packedFootprint(sizeBytes);
  }

  boolean hasRoom(long sizeBytes) {
    return unfilled.containsKey(slotBytes(sizeBytes));
  }

  void addPage(Extent extent, long sizeBytes) {
    var page = new Page(extent, slotBytes(sizeBytes));
    pages.put(extent, page);
    unfilled.put(page.slotBytes, page);
    freeSlots.add(page.slotBytes, page.pieces.length);
  }

  /** There must be room. */
  <T extends Piece> T add(long sizeBytes, Function<List<Extent>, T> make) {
    Page page = unfilled.get(slotBytes(sizeBytes)).iterator().next();
    T piece = make.apply(page.freeSlot());
    fill(page, piece);
    return piece;
  }

  private void fill(Page page, Piece piece) {
    int slot = page.used.nextClearBit(0);
    page.pieces[slot] = piece;
    page.used.set(slot);
    freeSlots.remove(page.slotBytes);
    if (page.isFull()) {
      unfilled.remove(page.slotBytes, page);
    }
  }

  void free(Piece piece) {
    Extent slot = piece.extents().getFirst();
    int within = (int) (slot.offset() % Limits.PAGE_BYTES);
    Page page =
        requireNonNull(
            pages.get(new Extent(slot.arena(), slot.offset() - within, Limits.PAGE_BYTES)));
    page.pieces[within / page.slotBytes] = null;
    page.used.clear(within / page.slotBytes);
    freeSlots.add(page.slotBytes);
    unfilled.put(page.slotBytes, page);
    if (page.used.isEmpty()) {
      unfilled.remove(page.slotBytes, page);
      freeSlots.remove(page.slotBytes, page.pieces.length);
      pages.remove(page.extent);
      arenas.pool(Arenas.HOST).free(List.of(page.extent));
    }
  }

  long freeBytes() {
    return freeSlots.elementSet().stream()
        .mapToLong(bytes -> (long) bytes * freeSlots.count(bytes))
        .sum();
  }

  /** Moves the idle pieces of the emptiest pages into the fullest. */
  void compact() {
    for (int slotBytes : List.copyOf(unfilled.keySet())) {
      if (freeSlots.count(slotBytes) >= Limits.PAGE_BYTES / slotBytes) {
        var byUse = new ArrayList<>(unfilled.get(slotBytes));
        byUse.sort(Comparator.comparingInt(page -> page.used.cardinality()));
        compact(new ArrayDeque<>(byUse));
      }
    }
  }

  private void compact(Deque<Page> emptiestFirst) {
    while (emptiestFirst.size() > 1) {
      for (Piece piece : emptiestFirst.removeFirst().pieces) {
        Page target = emptiestFirst.peekLast();
        if (piece != null && piece.isIdle() && target != null) {
          move(piece, target);
          if (target.isFull()) {
            emptiestFirst.removeLast();
          }
        }
      }
    }
  }

  private void move(Piece piece, Page target) {
    List<Extent> slot = target.freeSlot();
    piece.bytesIn(arenas).copyTo(arenas.spans(slot), 0, target.slotBytes);
    free(piece);
    piece.moveTo(Arenas.HOST, slot);
    fill(target, piece);
  }
}
