package io.torchstore.controller.simulation;

import com.google.common.collect.HashMultimap;
import com.google.common.collect.SetMultimap;
import com.google.errorprone.annotations.FormatMethod;
import io.torchstore.controller.catalog.KeyName;
import io.torchstore.controller.catalog.Piece;
import io.torchstore.controller.catalog.Version;
import io.torchstore.controller.catalog.VolumeSpec;
import java.util.HashMap;
import java.util.List;
import java.util.Map;
import java.util.Set;
import java.util.stream.IntStream;

/** What the store has promised, kept from what clients were told and what volumes really did. */
final class Model {
  record Bytes(String run, int size, long step, int rank) {}

  /** What a read that starts now must respect. */
  record Bounds(long acknowledged, long deleted) {}

  /** One key. Times count events. */
  private static final class History {
    long published;
    long acknowledged;
    long acknowledgedBeganAt;
    long seen;
    long deleted;
    long lastDeleteEndedAt;
    int deletesUnderWay;
  }

  int reads;
  int acknowledgements;
  private final Map<KeyName, History> keys = new HashMap<>();
  private final SetMultimap<Long, Integer> ranksDone = HashMultimap.create();
  private final Map<Long, Long> beganAt = new HashMap<>();
  private final SetMultimap<Long, String> heldBy = HashMultimap.create();
  private final SetMultimap<Long, String> syncedBy = HashMultimap.create();
  private final SetMultimap<Long, String> lostBy = HashMultimap.create();
  private long time;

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

  void held(long piece, String volume, boolean onDisk) {
    heldBy.put(piece, volume);
    if (onDisk) {
      syncedBy.put(piece, volume);
    }
  }

  /** The volume has lost, or the catalog has given up, all but the {@code survivors} on it. */
  void struck(String volume, Set<Long> survivors) {
    heldBy.forEach((piece, holder) -> {
      if (holder.equals(volume) && !survivors.contains(piece)) {
        lostBy.put(piece, volume);
      }
    });
  }

  /**
   * A drain that leaves too few volumes for the replicas costs one, as the loss of a volume does.
   */
  void drained(long piece, String volume, List<VolumeSpec> others) {
    boolean durable = syncedBy.containsKey(piece);
    if (others.stream().filter(each -> !durable || each.diskBytes() > 0).count()
        < Leader.REPLICATION) {
      lostBy.put(piece, volume);
    }
  }

  void published(Version version) {
    History history = of(version.key());
    require(version.number() > history.published, "version %d went backwards", version.number());
    history.published = version.number();
  }

  void putDone(KeyName key, Bytes bytes, long version, Piece piece, long putBeganAt) {
    Set<String> holders = (piece.durable() ? syncedBy : heldBy).get(piece.id());
    require(
        holders.size() >= Leader.REPLICATION,
        "a put was acknowledged with piece %d on %s",
        piece.id(),
        holders);
    ranksDone.put(version, bytes.rank);
    beganAt.merge(version, putBeganAt, Math::min);
    History history = of(key);
    if (ranksDone.get(version).size() == bytes.size && version > history.acknowledged) {
      acknowledgements++;
      history.acknowledged = version;
      history.acknowledgedBeganAt = beganAt.get(version);
    }
  }

  /** Returns what to run when the delete is acknowledged. */
  Runnable deleteBegins(KeyName key) {
    History history = of(key);
    long doomed = Math.max(history.acknowledged, history.seen);
    history.deletesUnderWay++;
    return () -> {
      history.deletesUnderWay--;
      history.lastDeleteEndedAt = now();
      history.deleted = Math.max(history.deleted, doomed);
    };
  }

  Bounds readBegins(KeyName key) {
    History history = of(key);
    return new Bounds(Math.max(history.acknowledged, history.seen), history.deleted);
  }

  void foundNothing(KeyName key) {
    History history = of(key);
    require(
        history.acknowledged == 0
            || history.deletesUnderWay > 0
            || history.lastDeleteEndedAt > history.acknowledgedBeganAt,
        "acknowledged version %d is missing",
        history.acknowledged);
  }

  void found(Version version, Bounds bounds) {
    long number = version.number();
    require(number >= bounds.acknowledged, "read version %d after %d", number, bounds.acknowledged);
    require(number > bounds.deleted, "deleted version %d came back", number);
    of(version.key()).seen = Math.max(of(version.key()).seen, number);
  }

  void foundLost(Piece piece) {
    Set<String> struck = lostBy.get(piece.id());
    require(
        struck.size() >= Leader.REPLICATION, "piece %d was lost with only %s", piece.id(), struck);
  }

  void read(List<Bytes> pieces) {
    Bytes first = pieces.getFirst();
    List<Bytes> whole =
        IntStream.range(0, first.size)
            .mapToObj(rank -> new Bytes(first.run, first.size, first.step, rank))
            .toList();
    require(pieces.equals(whole), "a mixed read: %s", pieces);
    reads++;
  }
}
