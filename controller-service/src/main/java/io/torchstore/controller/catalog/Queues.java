package io.torchstore.controller.catalog;

import static io.torchstore.protocol.Sizes.format;

import com.google.common.collect.Maps;
import io.torchstore.controller.catalog.Queue.Batch;
import io.torchstore.controller.catalog.Queue.Range;
import io.torchstore.protocol.Limits;
import io.torchstore.protocol.StoreException;
import io.torchstore.wire.ErrorCode;
import java.util.ArrayList;
import java.util.Arrays;
import java.util.LinkedHashMap;
import java.util.List;
import java.util.Map;
import java.util.TreeMap;

/** Owns the queues and the leases on their items. A queue exists while it has an item. */
final class Queues {
  private static final long LEASE_MILLIS = Limits.REMOTE_LEASE_SECONDS * 1000L;

  /** Of the store's host memory, so that a queue leaves room for weights. */
  private static final int DEFAULT_SHARE = 4;

  record Take(KeyName key, String clientId, List<Range> ranges, long dueMillis) {
    Take renewed(long nowMillis) {
      return new Take(key, clientId, ranges, nowMillis + LEASE_MILLIS);
    }
  }

  final Map<KeyName, Queue> byKey = new TreeMap<>();

  /** By id, and the first to lapse first. */
  final LinkedHashMap<String, Take> takes = new LinkedHashMap<>();

  long itemsReturned;
  long itemsLost;

  private final Volumes volumes;
  private final Pieces pieces;
  private final Versions versions;
  private final Changes changes;

  Queues(Volumes volumes, Pieces pieces, Versions versions, Changes changes) {
    this.volumes = volumes;
    this.pieces = pieces;
    this.versions = versions;
    this.changes = changes;
  }

  /** Refuses a put of the other kind than its key's, and a batch that has to wait. */
  void admit(Command.Open put, List<OpenVersion> open) {
    KeyName key = put.put().key();
    Items items = put.items().orElse(null);
    if (items == null) {
      if (byKey.containsKey(key) || (!open.isEmpty() && open.getFirst().items != null)) {
        throw isAQueue();
      }
      return;
    }
    checkIsNoValue(key);
    Queue queue = queue(key);
    long count = queue.items;
    long sizeBytes = queue.sizeBytes;
    for (OpenVersion other : open) {
      if (other.items == null) {
        throw isAValue();
      }
      count += other.items.count();
      sizeBytes += other.pieces().getFirst().size().pieceBytes();
    }
    long maxBytes = items.maxBytes() > 0 ? items.maxBytes() : defaultBytes();
    if (count > 0
        && (count + items.count() > items.maxItems() || sizeBytes + put.objectBytes() > maxBytes)) {
      throw new StoreException(
          ErrorCode.STORE_FULL,
          "the queue is full: it has %d items of %s, and max_items is %d and max_bytes %s"
              .formatted(count, format(sizeBytes), items.maxItems(), format(maxBytes)),
          StoreException.UNTIL_DEADLINE);
    }
  }

  private long defaultBytes() {
    long hostBytes =
        volumes.specs.values().stream()
            .mapToLong(each -> each.memoryBytes().getOrDefault("", 0L))
            .sum();
    return hostBytes / DEFAULT_SHARE / pieces.wanted(1);
  }

  static StoreException isAQueue() {
    return StoreException.invalid("that key is a queue, whose items can only be taken");
  }

  private static StoreException isAValue() {
    return StoreException.invalid("that key has a value, and is no queue. Delete it first.");
  }

  void checkIsNoValue(KeyName key) {
    if (!byKey.containsKey(key) && versions.keys.containsKey(key)) {
      throw isAValue();
    }
  }

  private Queue queue(KeyName key) {
    Queue queue = byKey.get(key);
    return queue == null ? new Queue() : queue;
  }

  void commit(Version version, Items items, long nowMillis) {
    versions.enqueue(version);
    Queue queue = byKey.computeIfAbsent(version.key(), _ -> new Queue());
    queue.add(Batch.of(version.number(), items.sizes(), nowMillis, items.count()));
    queue.offer(new Range(version.number(), 0, items.count()));
  }

  /** Whether a take would find an item, or that one is lost. */
  boolean isReady(KeyName key) {
    return queue(key).ready.stream().anyMatch(range -> !isAway(piece(key, range)));
  }

  private Piece piece(KeyName key, Range range) {
    return versions.numbered(key, range.version()).pieces().getFirst();
  }

  private boolean isAway(Piece piece) {
    return !pieces.isLost(piece)
        && pieces.held(piece).stream().allMatch(home -> volumes.isAway(home.volume()));
  }

  /** Passes over batches whose volumes are away. A take that is repeated gets the same items. */
  Outcome take(Command.Take command, long nowMillis) {
    KeyName key = command.key();
    checkIsNoValue(key);
    Queue queue = queue(key);
    Take take = takes.get(command.id());
    if (take == null) {
      var ranges = new ArrayList<Range>();
      Range next = queue.ready.isEmpty() ? null : queue.ready.first();
      for (int wanted = command.maxItems(); next != null && wanted > 0; ) {
        Piece piece = piece(key, next);
        if (pieces.isLost(piece)) {
          if (ranges.isEmpty()) {
            throw dropLost(key, queue);
          }
        } else if (!isAway(piece)) {
          ranges.add(queue.take(next, wanted));
          wanted -= ranges.getLast().count();
        }
        next = queue.ready.higher(next);
      }
      take = new Take(key, command.clientId(), List.copyOf(ranges), nowMillis + LEASE_MILLIS);
      if (!ranges.isEmpty()) {
        takes.put(command.id(), take);
      }
    }
    var items = new ArrayList<Outcome.Taken.Item>();
    for (Range range : take.ranges) {
      Batch batch = queue.batches.get(range.version());
      if (batch != null) {
        Piece piece = piece(key, range);
        for (int i = range.from(); i < range.to(); i++) {
          items.add(new Outcome.Taken.Item(piece, batch.offset(i), batch.sizeBytes(i)));
        }
      }
    }
    return new Outcome.Taken(items);
  }

  private StoreException dropLost(KeyName key, Queue queue) {
    long[] lost =
        queue.ready.stream()
            .filter(range -> pieces.isLost(piece(key, range)))
            .mapToLong(Range::version)
            .distinct()
            .toArray();
    long count = Arrays.stream(lost).map(version -> remove(key, queue, version)).sum();
    itemsLost += count;
    return new StoreException(
        ErrorCode.VERSION_LOST,
        "%d of its items were lost with the volumes that held them. The next take goes on."
            .formatted(count));
  }

  private int remove(KeyName key, Queue queue, long version) {
    int wereReady = queue.remove(version);
    versions.dequeue(key, version);
    if (queue.batches.isEmpty()) {
      byKey.remove(key);
    }
    return wereReady;
  }

  void acknowledge(String id) {
    Take take = end(id);
    Queue queue = queue(take.key);
    for (Range range : take.ranges) {
      if (queue.acknowledge(range)) {
        remove(take.key, queue, range.version());
      }
    }
    changes.madeWay();
  }

  void renew(String id, long nowMillis) {
    takes.put(id, end(id).renewed(nowMillis));
  }

  /** No taker could reach a store that had no leader. */
  void renewAll(long nowMillis) {
    takes.replaceAll((_, take) -> take.renewed(nowMillis));
  }

  private Take end(String id) {
    Take take = takes.remove(id);
    if (take == null) {
      throw new StoreException(
          ErrorCode.VERSION_EVICTED,
          "the store lost touch with this taker, and has given its items out again");
    }
    return take;
  }

  void release(String id) {
    Take take = takes.remove(id);
    if (take == null) {
      return;
    }
    for (Range range : take.ranges) {
      if (queue(take.key).offer(range)) {
        itemsReturned += range.count();
        changes.returned(versions.numbered(take.key, range.version()));
      }
    }
  }

  void clientGone(String clientId) {
    List.copyOf(Maps.filterValues(takes, take -> take.clientId.equals(clientId)).keySet())
        .forEach(this::release);
  }

  void expire(long nowMillis) {
    while (nextDueMillis() <= nowMillis) {
      release(takes.firstEntry().getKey());
    }
  }

  long nextDueMillis() {
    return takes.isEmpty() ? Version.NEVER : takes.firstEntry().getValue().dueMillis;
  }
}
