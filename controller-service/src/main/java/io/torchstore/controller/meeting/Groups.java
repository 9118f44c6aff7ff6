package io.torchstore.controller.meeting;

import com.google.common.base.Ticker;
import com.google.common.cache.CacheBuilder;
import com.google.protobuf.ByteString;
import io.torchstore.controller.catalog.KeyName;
import io.torchstore.controller.catalog.Writer;
import io.torchstore.protocol.StoreException;
import java.time.Duration;
import java.util.BitSet;
import java.util.Comparator;
import java.util.List;
import java.util.Map;
import java.util.stream.Collectors;
import java.util.stream.Stream;

/**
 * Owns what the leader knows of groups of processes. None of it is logged: ranks that are joining
 * come again, and those that have joined say so every few seconds.
 */
public final class Groups {
  public static final int MOST_RANKS = 256;
  private static final Duration LISTED = Duration.ofSeconds(15);
  private static final Duration QUARREL = Duration.ofSeconds(30);
  private static final int REMEMBERED = 65_536;

  /** Groups of one name may follow each other, and each has an id of its own. */
  public record Identity(KeyName name, long id, int size) {}

  public record Rank(int rank, String host, long bytesWritten) {}

  public record Listed(Identity group, boolean formed, List<Rank> ranks) {}

  private record Place(Identity group, int rank) {}

  /** A disagreement on the size, for the ranks that have yet to come and hear of it. */
  private record Quarrel(String cause, BitSet told) {}

  private final Meetings meetings = new Meetings();
  private final Map<Place, Rank> attending;
  private final Map<KeyName, Quarrel> quarrels;

  public Groups(Ticker clock) {
    attending = expiring(LISTED, clock);
    quarrels = expiring(QUARREL, clock);
  }

  private static <K, V> Map<K, V> expiring(Duration time, Ticker clock) {
    return CacheBuilder.newBuilder()
        .ticker(clock)
        .expireAfterWrite(time)
        .maximumSize(REMEMBERED)
        .<K, V>build()
        .asMap();
  }

  public synchronized Meetings.Arrival join(KeyName name, int rank, int size, ByteString word) {
    check(rank, size);
    Quarrel quarrel = quarrels.get(name);
    if (quarrel != null && !quarrel.told.get(rank)) {
      quarrel.told.set(rank);
      throw StoreException.invalid(quarrel.cause);
    }
    // A rank that has heard of it, and comes again, begins anew.
    quarrels.remove(name);
    for (Meetings.Waiting others : meetings.waiting()) {
      if (others.key().equals(name) && others.size() != size) {
        String cause =
            "rank %d says that the group has %d ranks, and rank %d says %d"
                .formatted(rank, size, others.ranks().getFirst(), others.size());
        var told = new BitSet();
        others.ranks().forEach(told::set);
        told.set(rank);
        quarrels.put(name, new Quarrel(cause, told));
        meetings.refuse(name, cause);
        throw StoreException.invalid(cause);
      }
    }
    return meetings.join(name, "", new Writer("", rank, size), word);
  }

  public void attend(Identity group, Rank rank, boolean hasLeft) {
    check(rank.rank, group.size);
    attending.compute(new Place(group, rank.rank), (_, _) -> hasLeft ? null : rank);
  }

  private static void check(int rank, int size) {
    if (rank < 0 || rank >= size || size > MOST_RANKS) {
      throw StoreException.invalid(
          "a group has 1 to %d ranks, counted from 0, and no rank %d of %d"
              .formatted(MOST_RANKS, rank, size));
    }
  }

  public List<Listed> list() {
    Stream<Listed> forming =
        meetings.waiting().stream()
            .map(each ->
                new Listed(
                    new Identity(each.key(), 0, each.size()),
                    false,
                    each.ranks().stream().map(rank -> new Rank(rank, "", 0)).toList()));
    Stream<Listed> formed =
        attending.entrySet().stream()
            .sorted(Comparator.comparingInt(each -> each.getKey().rank))
            .collect(
                Collectors.groupingBy(
                    each -> each.getKey().group,
                    Collectors.mapping(Map.Entry::getValue, Collectors.toList())))
            .entrySet()
            .stream()
            .map(each -> new Listed(each.getKey(), true, each.getValue()));
    return Stream.concat(forming, formed)
        .sorted(Comparator.comparing(each -> each.group.name))
        .toList();
  }
}
