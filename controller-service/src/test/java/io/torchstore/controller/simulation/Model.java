package io.torchstore.controller.simulation;

import com.google.errorprone.annotations.FormatMethod;
import io.torchstore.controller.catalog.KeyName;
import io.torchstore.controller.simulation.Job.Kind;
import java.util.Collection;
import java.util.HashMap;
import java.util.HashSet;
import java.util.List;
import java.util.Map;
import java.util.NavigableMap;
import java.util.Set;
import java.util.TreeMap;
import java.util.stream.IntStream;

/** What the store has promised, kept from what clients were told and what volumes really did. */
final class Model {
  /** What a locate gave. {@code version} is 0 for none, and {@code lost} is the newest, if lost. */
  record Located(long version, long lost, boolean storeHasDisk) {}

  /** The puts that were told one version's number, by rank. */
  private static final class Version {
    final NavigableMap<Integer, Write> writes = new TreeMap<>();
    final Map<Integer, Long> pieces = new HashMap<>();
    final Set<Integer> ranksDone = new HashSet<>();
    boolean committed;

    /** Acknowledged as durable, by a catalog that keeps such versions. */
    boolean promised;

    Write first() {
      return writes.firstEntry().getValue();
    }

    boolean mayHaveEnded(long nowMillis) {
      return writes.values().stream()
          .anyMatch(it ->
              it.kind() == Kind.OFFERED
                  || (it.kind().ttlMillis > 0
                      && it.beganMillis() + it.kind().ttlMillis <= nowMillis));
    }
  }

  /** One key. Times count events. */
  private static final class History {
    final NavigableMap<Long, Version> versions = new TreeMap<>();
    long published;
    long deleted;
    long lastDeleteEndedAt;
    int deletesUnderWay;
  }

  final Holdings holdings = new Holdings();
  final Writers writers = new Writers(this);
  long reads;
  long acknowledgements;
  long survivors;
  private final Map<KeyName, History> keys = new HashMap<>();
  private long time;
  private long raisedAt = Long.MAX_VALUE;

  @FormatMethod
  static void require(boolean kept, String broken, Object... values) {
    if (!kept) {
      throw new AssertionError(broken.formatted(values));
    }
  }

  long now() {
    return ++time;
  }

  private History of(KeyName key) {
    return keys.computeIfAbsent(key, _ -> new History());
  }

  private History of(Write write) {
    return of(write.job().run.key());
  }

  /** The promises of format 2 hold from here on, also for the newest versions so far. */
  void raised() {
    raisedAt = now();
    for (History history : keys.values()) {
      Version newest = history.versions.get(history.published);
      if (newest != null) {
        newest.promised = newest.first().kind().durable;
      }
    }
  }

  boolean isFenced(Write write) {
    return write.beganAt() > raisedAt && write.job().run.identity() != Job.Identity.NONE;
  }

  boolean mayBeDeleted(Write write) {
    return of(write).deletesUnderWay > 0 || of(write).lastDeleteEndedAt > write.beganAt();
  }

  boolean isOvertaken(Write write, long version) {
    return version < of(write).published;
  }

  void placed(Write write, long number, long piece) {
    Version version = of(write).versions.computeIfAbsent(number, _ -> new Version());
    version.writes.put(write.rank(), write);
    version.pieces.put(write.rank(), piece);
  }

  /** As subscribers hear of it. Only a durable version may take the place of one that has ended. */
  void published(KeyName key, long number, long nowMillis) {
    History history = of(key);
    Version version = history.versions.get(number);
    requireWhole(version.writes.values());
    writers.published(version.writes.values());
    require(
        number > history.published
            || (version.first().kind().durable
                && history.versions.get(history.published).mayHaveEnded(nowMillis)),
        "version %d went backwards",
        number);
    version.committed = true;
    history.published = Math.max(history.published, number);
  }

  void putDone(Write write, long number, long piece) {
    Set<String> holders = holdings.holders(piece, write.kind().durable);
    require(
        write.kind() == Kind.OFFERED || holders.size() >= Leader.REPLICATION,
        "a put was acknowledged with piece %d on %s",
        piece,
        holders);
    Version version = of(write).versions.get(number);
    if (version.ranksDone.add(write.rank()) && version.ranksDone.size() == write.job().run.size()) {
      require(number <= of(write).published, "acknowledged version %d is not visible", number);
      acknowledgements++;
      version.committed = true;
      version.promised |=
          write.kind().durable
              && version.writes.values().stream().anyMatch(it -> it.beganAt() > raisedAt);
    }
  }

  /** Returns what to run when the delete is acknowledged. */
  Runnable deleteBegins(KeyName key) {
    History history = of(key);
    long doomed = history.published;
    history.deletesUnderWay++;
    return () -> {
      history.deletesUnderWay--;
      history.lastDeleteEndedAt = now();
      history.deleted = Math.max(history.deleted, doomed);
    };
  }

  /** Checks a locate of the newest version, at the moment when the leader answers it. */
  void located(KeyName key, Located answer, long nowMillis) {
    History history = of(key);
    long found = answer.version;
    require(found == 0 || found > history.deleted, "deleted version %d came back", found);
    if (answer.lost != 0) {
      Collection<Long> pieces = history.versions.get(answer.lost).pieces.values();
      require(
          pieces.stream().anyMatch(holdings::mayBeLost),
          "version %d was lost with too few volumes",
          answer.lost);
    }
    survivors += found != 0 && answer.lost != 0 ? 1 : 0;
    long after = Math.max(found, history.deleted);
    history
        .versions
        .tailMap(after, false)
        .forEach((number, version) -> {
          if (version.writes.values().stream().anyMatch(this::mayBeDeleted)
              || version.mayHaveEnded(nowMillis)) {
            return;
          }
          require(
              number != history.published || number == answer.lost,
              "the newest version, %d, is missing",
              number);
          require(
              !version.promised || mayHaveLostDisks(history.versions.tailMap(number).values()),
              "read version %d after durable version %d",
              found,
              number);
          require(
              !(version.committed && answer.lost != 0 && answer.storeHasDisk && time > raisedAt)
                  || !version.pieces.values().stream().allMatch(holdings::isIntact),
              "read version %d though %d survived",
              found,
              number);
        });
  }

  /** Any of them may have been on all its disks, and so have taken the first one's place. */
  private boolean mayHaveLostDisks(Collection<Version> versions) {
    return versions.stream()
        .flatMap(version -> version.pieces.values().stream())
        .anyMatch(holdings::mayHaveLostItsDisks);
  }

  void read(List<Write> pieces) {
    requireWhole(pieces);
    reads++;
  }

  private static void requireWhole(Collection<Write> pieces) {
    Write first = pieces.iterator().next();
    require(
        pieces.stream()
                .allMatch(it ->
                    it.job().equals(first.job())
                        && it.step() == first.step()
                        && it.take() == first.take())
            && pieces.stream()
                .map(Write::rank)
                .toList()
                .equals(IntStream.range(0, first.job().run.size()).boxed().toList()),
        "a mixed version: %s",
        pieces);
  }
}
