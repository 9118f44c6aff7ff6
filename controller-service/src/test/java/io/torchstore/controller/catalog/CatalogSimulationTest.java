package io.torchstore.controller.catalog;

import static io.torchstore.controller.catalog.Store.KEY;
import static io.torchstore.controller.catalog.Store.OPEN_TIMEOUT_MILLIS;
import static io.torchstore.controller.catalog.Store.PAGE;
import static io.torchstore.controller.catalog.Store.POOL;
import static io.torchstore.controller.catalog.Store.keyNamed;
import static org.assertj.core.api.Assertions.assertThat;

import io.torchstore.controller.placement.Pool;
import io.torchstore.protocol.StoreException;
import java.util.ArrayList;
import java.util.HashMap;
import java.util.HashSet;
import java.util.List;
import java.util.Map;
import java.util.Random;
import java.util.Set;
import java.util.stream.IntStream;
import org.junit.jupiter.params.ParameterizedTest;
import org.junit.jupiter.params.provider.ValueSource;

/**
 * Jobs put, offer, fail and die, and volumes come and go, at random in a small store. A seed
 * replays a failure.
 */
class CatalogSimulationTest {
  private static final int PAGES = 12;
  private static final List<KeyName> KEYS = List.of(KEY, keyNamed("other"));
  private static final List<Pool> POOLS = List.of(POOL, new Pool("v1", ""));

  /** A process that puts one key over and over. */
  private static final class Rank {
    final Job job;
    final int rank;
    long turn;
    Attempt put;
    boolean opened;

    Rank(Job job, int rank) {
      this.job = job;
      this.rank = rank;
    }
  }

  /** Its first {@code offering} ranks offer their pieces. */
  private record Job(
      String run, KeyName key, int size, boolean stepped, boolean replicated, int offering) {}

  /** What a piece holds: the values that a rank had on one of its turns. */
  private record Origin(Job job, int rank, long turn) {}

  private final Store store = new Store(PAGES);
  private final List<Rank> ranks = new ArrayList<>();
  private final List<Attempt> history = new ArrayList<>();
  private final List<Attempt> offers = new ArrayList<>();
  private final Map<Long, Origin> origins = new HashMap<>();
  private final Set<Long> sealed = new HashSet<>();
  private final Map<KeyName, Long> newest = new HashMap<>();
  private final Map<String, Long> incarnations = new HashMap<>(Map.of("v0", 1L, "v1", 1L));
  private Random random;
  private int checked;

  @ParameterizedTest(name = "seed {0}")
  @ValueSource(longs = {1, 2, 3, 4, 5})
  void versionsAreWholeAndEveryPieceIsFreedOnce(long seed) {
    random = new Random(seed);
    store.register("v1", 1, PAGES);
    for (int round = 0; round < 10_000; round++) {
      try {
        act();
        checkState();
      } catch (RuntimeException | AssertionError failure) {
        throw new AssertionError("seed %d, round %d".formatted(seed, round), failure);
      }
    }
    KEYS.forEach(store::delete);
    incarnations.forEach((volume, last) -> store.register(volume, last, PAGES));

    assertThat(store.published).as("seed %d made progress", seed).hasSizeGreaterThan(100);
    assertThat(store.freed.stream().sorted().toList())
        .as("seed %d", seed)
        .isEqualTo(origins.keySet().stream().sorted().toList());
    assertThat(store.ordered).as("seed %d", seed).doesNotHaveDuplicates();
    assertThat(store.published).as("seed %d", seed).anyMatch(Version::isOffered);
    assertThat(incarnations.values()).as("seed %d", seed).anyMatch(last -> last > 1);
    assertThat(POOLS.stream().map(store.catalog::freeBytes))
        .as("seed %d", seed)
        .containsOnly(PAGES * PAGE);
    assertThat(store.catalog.nextDeadlineMillis()).as("seed %d", seed).isEqualTo(Long.MAX_VALUE);
  }

  private <T> T any(List<T> choices) {
    return choices.get(random.nextInt(choices.size()));
  }

  private void act() {
    while (ranks.size() < 6) {
      var job =
          new Job(
              store.newId(),
              any(KEYS),
              random.nextInt(1, 4),
              random.nextBoolean(),
              random.nextInt(4) == 0,
              random.nextInt(4) == 0 ? random.nextInt(1, 4) : 0);
      IntStream.range(0, job.size()).forEach(rank -> ranks.add(new Rank(job, rank)));
    }
    switch (random.nextInt(100)) {
      case 0, 1 -> kill(any(ranks).job);
      case 2, 3, 4 -> fail(any(ranks));
      case 5 -> store.delete(any(KEYS));
      case 6, 7 -> pinOrUnpin(any(KEYS));
      case 8, 9 -> store.pass(random.nextLong(OPEN_TIMEOUT_MILLIS));
      case 10 -> store.apply(new Command.MakeRoom(any(POOLS), random.nextLong(4 * PAGE)));
      case 11, 12, 13 -> repeatAnOldMessage();
      case 14 -> retract(any(ranks));
      case 15 -> loseOrRegain(any(POOLS).volume());
      default -> advance(any(ranks));
    }
  }

  private Attempt putOf(Rank rank) {
    if (rank.put == null) {
      Job job = rank.job;
      rank.put =
          store
              .rank(rank.rank, job.size())
              .run(job.run())
              .key(job.key())
              .near(any(POOLS).volume())
              .ttlMillis(random.nextInt(10) == 0 ? 1000 : 0);
      if (job.stepped()) {
        rank.put.step(rank.turn);
      }
      if (job.replicated()) {
        rank.put.holding(Shard.whole(job.size()));
      }
      if (rank.rank < job.offering()) {
        rank.put.offeredBy(writerOf(rank));
      }
    }
    return rank.put;
  }

  private void advance(Rank rank) {
    Attempt put = putOf(rank);
    switch (rank.opened ? put.trySeal(random.nextInt(50) > 0) : put.tryOpen()) {
      case Outcome.Opened opened -> {
        origins.put(opened.piece().id(), new Origin(rank.job, rank.rank, rank.turn));
        if (opened.piece().offer().isPresent()) {
          sealed.add(opened.piece().id());
          offers.add(put);
          finish(rank, true);
        } else {
          rank.opened = true;
          assertThat(store.catalog.hasPiece(opened.piece().id()))
              .as("an opened piece is live")
              .isTrue();
          assertThat(store.catalog.isAway(opened.piece().pool().volume())).isFalse();
        }
      }
      case Outcome.Replicating _, Outcome.Stored _, Outcome.Taken _ ->
          throw new AssertionError("there are no replicas, small puts or queues");
      case Outcome.Done _ -> {
        sealed.add(put.piece().id());
        finish(rank, true);
      }
      case Outcome.Refused(StoreException refusal) -> {
        if (refusal.patience().isZero()) {
          fail(rank);
        }
      }
    }
  }

  /** With a step a rank may try its turn again. Without one, each put is a turn. */
  private void fail(Rank rank) {
    putOf(rank).abandon();
    finish(rank, !rank.job.stepped() || random.nextInt(4) == 0);
  }

  private void finish(Rank rank, boolean movesOn) {
    if (rank.opened) {
      history.add(rank.put);
    }
    rank.turn += movesOn ? 1 : 0;
    rank.put = null;
    rank.opened = false;
  }

  /** Some deaths are never reported, and are left to the time-out. */
  private void kill(Job job) {
    for (Rank rank : ranks) {
      if (rank.job.equals(job) && rank.opened && random.nextInt(4) > 0) {
        rank.put.die();
      }
    }
    ranks.removeIf(rank -> rank.job.equals(job));
    if (!offers.isEmpty()) {
      offers.getLast().die();
      assertThat(store.catalog.hasPiece(offers.getLast().piece().id())).isFalse();
    }
  }

  private static String writerOf(Rank rank) {
    return rank.job.run() + "/" + rank.rank;
  }

  private void retract(Rank rank) {
    store.retract(rank.job.key(), writerOf(rank));
    assertThat(offers)
        .filteredOn(offer -> offer.piece().pool().volume().equals(writerOf(rank)))
        .noneMatch(offer -> store.catalog.hasPiece(offer.piece().id()));
  }

  /** One that comes back has restarted half of the time. */
  private void loseOrRegain(String volume) {
    if (store.catalog.isAway(volume) || !store.catalog.hasVolume(volume)) {
      store.register(volume, incarnations.merge(volume, random.nextLong(2), Long::sum), PAGES);
    } else if (random.nextInt(4) == 0) {
      store.away(volume, incarnations.get(volume));
    }
  }

  private void pinOrUnpin(KeyName key) {
    List<Version> versions = store.catalog.versions(key);
    if (!versions.isEmpty()) {
      Version version = any(versions);
      store.apply(new Command.Pin(store.newId(), key, version.number(), !version.pinned()));
    }
  }

  private void repeatAnOldMessage() {
    if (!history.isEmpty()) {
      Attempt ended = any(history);
      assertThat(random.nextBoolean() ? ended.tryOpen() : ended.trySeal(true))
          .isNotInstanceOf(Outcome.Opened.class);
    }
  }

  private void checkState() {
    for (; checked < store.published.size(); checked++) {
      Version version = store.published.get(checked);
      assertThat(version.number()).isGreaterThan(newest.getOrDefault(version.key(), 0L));
      newest.put(version.key(), version.number());
    }
    for (KeyName key : KEYS) {
      store.catalog.versions(key).forEach(this::checkWhole);
      assertThat(store.catalog.versions(key))
          .filteredOn(Version::isOffered)
          .allMatch(offered -> !offered.pinned() && offered.number() == newest.get(key));
      store
          .catalog
          .newest(key)
          .ifPresent(version -> assertThat(version.number()).isEqualTo(newest.get(key)));
    }
    POOLS.stream()
        .filter(pool -> store.catalog.hasVolume(pool.volume()))
        .forEach(pool -> assertThat(store.catalog.freeBytes(pool)).isNotNegative());
    var held =
        KEYS.stream()
            .mapToInt(key -> store.catalog.versions(key).size())
            .filter(n -> n > 0)
            .summaryStatistics();
    assertThat(store.catalog.stats().keys()).isEqualTo(held.getCount());
    assertThat(store.catalog.stats().versions()).isEqualTo(held.getSum());
  }

  private void checkWhole(Version version) {
    List<Long> ids = version.pieces().stream().map(Piece::id).toList();
    Origin first = origins.get(ids.getFirst());
    Job job = first.job();
    assertThat(ids.stream().map(origins::get).toList())
        .isEqualTo(
            IntStream.range(0, job.size())
                .mapToObj(rank -> new Origin(job, rank, first.turn()))
                .toList());
    assertThat(ids).allMatch(id -> sealed.contains(id) && store.catalog.hasPiece(id));
    assertThat(version.dataBytes()).isEqualTo(job.size() * PAGE);
  }
}
