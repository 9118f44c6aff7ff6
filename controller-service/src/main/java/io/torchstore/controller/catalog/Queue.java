package io.torchstore.controller.catalog;

import static java.util.Objects.requireNonNull;

import com.google.common.primitives.ImmutableLongArray;
import java.util.NavigableMap;
import java.util.NavigableSet;
import java.util.OptionalLong;
import java.util.Set;
import java.util.TreeMap;
import java.util.TreeSet;

/** One key's batches, each of which is a version, and which of their items are ready. */
final class Queue {
  /** {@code ends} has where each item ends in the piece. {@code left} are not acknowledged. */
  record Batch(long version, ImmutableLongArray ends, long putMillis, int left) {
    static Batch of(long version, ImmutableLongArray sizes, long putMillis, int left) {
      long[] ends = sizes.toArray();
      for (int i = 0; i < ends.length; i++) {
        ends[i] += i == 0 ? Items.FIRST_OFFSET : ends[i - 1];
      }
      return new Batch(version, ImmutableLongArray.copyOf(ends), putMillis, left);
    }

    long offset(int item) {
      return item == 0 ? Items.FIRST_OFFSET : ends.get(item - 1);
    }

    long sizeBytes(int item) {
      return ends.get(item) - offset(item);
    }

    long sizeBytes() {
      return offset(ends.length());
    }
  }

  /** Some items of one batch. The older come first. */
  record Range(long version, int from, int to) implements Comparable<Range> {
    int count() {
      return to - from;
    }

    @Override
    public int compareTo(Range other) {
      return version == other.version
          ? Integer.compare(from, other.from)
          : Long.compare(version, other.version);
    }
  }

  final NavigableMap<Long, Batch> batches = new TreeMap<>();
  final NavigableSet<Range> ready = new TreeSet<>();
  long items;
  long sizeBytes;
  private long readyItems;

  void add(Batch batch) {
    batches.put(batch.version, batch);
    items += batch.left;
    sizeBytes += batch.sizeBytes();
  }

  /** Returns false if their batch has gone. */
  boolean offer(Range range) {
    boolean isThere = batches.containsKey(range.version);
    if (isThere) {
      ready.add(range);
      readyItems += range.count();
    }
    return isThere;
  }

  /** Takes the first of a ready range's items. */
  Range take(Range range, int most) {
    var taken = new Range(range.version, range.from, Math.min(range.to, range.from + most));
    ready.remove(range);
    if (taken.to < range.to) {
      ready.add(new Range(range.version, taken.to, range.to));
    }
    readyItems -= taken.count();
    return taken;
  }

  /** Returns whether that leaves nothing of their batch. */
  boolean acknowledge(Range taken) {
    Batch batch = batches.get(taken.version);
    if (batch == null) {
      return false;
    }
    int left = batch.left - taken.count();
    batches.put(batch.version, new Batch(batch.version, batch.ends, batch.putMillis, left));
    items -= taken.count();
    return left == 0;
  }

  /** Returns how many of its items were ready. */
  int remove(long version) {
    Batch batch = requireNonNull(batches.remove(version));
    Set<Range> its = ready.subSet(new Range(version, 0, 0), new Range(version + 1, 0, 0));
    int wereReady = its.stream().mapToInt(Range::count).sum();
    its.clear();
    readyItems -= wereReady;
    items -= batch.left;
    sizeBytes -= batch.sizeBytes();
    return wereReady;
  }

  Batch batch(Range range) {
    return requireNonNull(batches.get(range.version));
  }

  QueueStats stats() {
    return new QueueStats(
        readyItems,
        items - readyItems,
        sizeBytes,
        ready.isEmpty() ? OptionalLong.empty() : OptionalLong.of(batch(ready.first()).putMillis));
  }
}
