package io.torchstore.volume.arena;

import static org.assertj.core.api.Assertions.assertThat;
import static org.assertj.core.api.Assertions.assertThatThrownBy;

import io.torchstore.protocol.Limits;
import java.util.ArrayList;
import java.util.Arrays;
import java.util.BitSet;
import java.util.HashMap;
import java.util.List;
import java.util.Map;
import java.util.Optional;
import java.util.Random;
import java.util.stream.IntStream;
import java.util.stream.LongStream;
import java.util.stream.Stream;
import org.junit.jupiter.api.Test;
import org.junit.jupiter.params.ParameterizedTest;
import org.junit.jupiter.params.provider.ValueSource;

class AllocatorTest {
  private static final long PAGE = Limits.PAGE_BYTES;
  private static final long MIB = 1 << 20;
  private static final long GIB = 1 << 30;

  private final List<Long> arenaSizes = new ArrayList<>();
  private boolean outOfMemory;

  private Allocator allocator(long capacityBytes) {
    return new Allocator(
        capacityBytes,
        size -> {
          if (outOfMemory) {
            throw new IllegalStateException("out of memory");
          }
          arenaSizes.add(size);
          return arenaSizes.size() - 1;
        });
  }

  private long grownBytes() {
    return arenaSizes.stream().mapToLong(Long::longValue).sum();
  }

  private static long bytesOf(List<Extent> extents) {
    return extents.stream().mapToLong(Extent::sizeBytes).sum();
  }

  /** Spread evenly over the orders of magnitude. */
  private static long randomSize(Random random, int mostBits) {
    return random.nextLong(1L << random.nextInt(mostBits + 1));
  }

  @ParameterizedTest(name = "seed {0}")
  @ValueSource(longs = {1, 2, 3, 4, 5})
  void longMixOfSizesNeitherOverlapsNorLosesAPage(long seed) {
    var random = new Random(seed);
    Allocator pool = allocator(GIB);
    var held = new ArrayList<List<Extent>>();
    var taken = new HashMap<Integer, BitSet>();
    long free = GIB;
    int refusals = 0;
    for (int round = 0; round < 20_000; round++) {
      String where = "seed %d, round %d".formatted(seed, round);
      if (held.isEmpty() || random.nextInt(100) < 55) {
        long size = randomSize(random, 28);
        long need = Limits.footprint(size);
        Optional<List<Extent>> extents = pool.allocate(size);
        assertThat(extents.isPresent()).as(where).isEqualTo(need <= free);
        if (extents.isPresent()) {
          assertThat(bytesOf(extents.get())).as(where).isEqualTo(need);
          extents.get().forEach(extent -> take(taken, extent, where));
          held.add(extents.get());
          free -= need;
        } else {
          refusals++;
        }
      } else {
        List<Extent> extents = held.remove(random.nextInt(held.size()));
        extents.forEach(
            each -> taken.get(each.arena()).clear(page(each.offset()), page(each.end())));
        pool.free(extents);
        free += bytesOf(extents);
      }
      assertThat(pool.freeBytes()).as(where).isEqualTo(free);
    }
    held.forEach(pool::free);

    assertThat(refusals).as("seed %d filled the pool", seed).isPositive();
    assertThat(pool.allocate(GIB).orElseThrow())
        .as("seed %d: one extent for each arena", seed)
        .hasSameSizeAs(arenaSizes)
        .hasSizeLessThan(20);
    assertThat(grownBytes()).as("seed %d", seed).isEqualTo(GIB);
  }

  private static int page(long offset) {
    return (int) (offset / PAGE);
  }

  private void take(Map<Integer, BitSet> taken, Extent extent, String where) {
    BitSet pages = taken.computeIfAbsent(extent.arena(), _ -> new BitSet());
    assertThat(extent.offset() % PAGE + extent.sizeBytes() % PAGE).as(where).isZero();
    assertThat(extent.end()).as(where).isLessThanOrEqualTo(arenaSizes.get(extent.arena()));
    assertThat(pages.get(page(extent.offset()), page(extent.end())).isEmpty())
        .as("%s: %s is not in use", where, extent)
        .isTrue();
    pages.set(page(extent.offset()), page(extent.end()));
  }

  @ParameterizedTest(name = "seed {0}")
  @ValueSource(longs = {1, 2, 3, 4, 5})
  void steadyOverwritingReusesPagesRatherThanGrowing(long seed) {
    var random = new Random(seed);
    Allocator pool = allocator(1024 * GIB);
    long[] sizes = LongStream.generate(() -> randomSize(random, 30)).limit(64).toArray();
    var held = new ArrayList<List<Extent>>();
    Arrays.stream(sizes).forEach(size -> held.add(pool.allocate(size).orElseThrow()));

    for (int round = 0; round < 20_000; round++) {
      int key = random.nextInt(sizes.length);
      pool.free(held.set(key, pool.allocate(sizes[key]).orElseThrow()));
    }

    assertThat(grownBytes()).as("seed %d", seed).isLessThan(2 * Arrays.stream(sizes).sum());
  }

  @Test
  void manySmallPiecesTakeFewArenas() {
    Allocator pool = allocator(4 * GIB);

    for (int i = 0; i < 4096; i++) {
      assertThat(pool.allocate(MIB)).isPresent();
    }

    assertThat(arenaSizes).hasSizeLessThan(25);
  }

  @Test
  void fullGrownPoolFillsAPieceFromScatteredPages() {
    Allocator pool = allocator(100 * PAGE);
    var pages = Stream.generate(() -> pool.allocate(1).orElseThrow()).limit(100).toList();
    IntStream.range(0, 50).forEach(i -> pool.free(pages.get(2 * i)));

    assertThat(pool.allocate(50 * PAGE).orElseThrow()).hasSize(50);
    assertThat(pool.allocate(1)).isEmpty();
  }

  @Test
  void poolWithRoomToGrowDoesNotShredAPiece() {
    Allocator pool = allocator(GIB);
    var blocks = Stream.generate(() -> pool.allocate(MIB / 2).orElseThrow()).limit(64).toList();
    IntStream.range(0, 32).forEach(i -> pool.free(blocks.get(2 * i)));

    assertThat(pool.allocate(16 * MIB).orElseThrow())
        .hasSizeLessThanOrEqualTo(Allocator.FEW_EXTENTS);
  }

  @Test
  void emptyPieceTakesNoArena() {
    assertThat(allocator(GIB).allocate(0).orElseThrow()).isEmpty();
    assertThat(arenaSizes).isEmpty();
  }

  @Test
  void capacityIsRoundedDownToWholePages() {
    Allocator pool = allocator(2 * PAGE - 1);

    assertThat(pool.allocate(PAGE + 1)).isEmpty();
    assertThat(pool.allocate(PAGE)).contains(List.of(new Extent(0, 0, PAGE)));
  }

  @Test
  void arenaThatCannotBeMadeLeavesThePoolIntact() {
    Allocator pool = allocator(GIB);
    List<Extent> first = pool.allocate(MIB).orElseThrow();

    outOfMemory = true;
    assertThatThrownBy(() -> pool.allocate(100 * MIB)).hasMessage("out of memory");
    assertThat(pool.freeBytes()).isEqualTo(GIB - MIB);

    outOfMemory = false;
    pool.free(first);
    assertThat(bytesOf(pool.allocate(GIB).orElseThrow())).isEqualTo(GIB);
  }
}
