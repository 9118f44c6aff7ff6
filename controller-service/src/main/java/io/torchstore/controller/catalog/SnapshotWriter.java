package io.torchstore.controller.catalog;

import com.google.common.collect.Iterables;
import com.google.common.collect.Multimaps;
import io.torchstore.protocol.layout.BlobId;
import io.torchstore.wire.log.SnapshotProto;
import io.torchstore.wire.log.SnapshotProto.Part;
import java.util.ArrayDeque;
import java.util.ArrayList;
import java.util.Comparator;
import java.util.Deque;
import java.util.HashMap;
import java.util.HashSet;
import java.util.Iterator;
import java.util.List;
import java.util.Map;
import java.util.Optional;
import java.util.Set;
import java.util.function.BiConsumer;
import java.util.function.BiFunction;
import java.util.function.Consumer;
import java.util.function.Supplier;
import java.util.stream.IntStream;
import org.jspecify.annotations.Nullable;

/**
 * Gives the parts of a catalog as it was when this was made, a few at a time, while commands go on
 * between those steps. A key that is about to change is copied first. Equal catalogs that are left
 * alone give equal parts. A catalog has one at a time, and its lock must be held for each call.
 */
public final class SnapshotWriter implements AutoCloseable {
  private static final int KEYS_AT_A_TIME = 512;

  /** Parts that no command changes, to be worded without the lock. */
  public interface Step {
    void write(Consumer<Part> out);
  }

  private final Catalog catalog;
  private final Deque<Supplier<@Nullable Step>> stages = new ArrayDeque<>();

  /** The keys up to this one have been given. */
  private @Nullable KeyName lastKey;

  private boolean hasAllVersions;
  private final Set<KeyName> copied = new HashSet<>();
  private List<Step> copies = new ArrayList<>();
  private final Map<KeyName, Optional<Part>> copiedRuns = new HashMap<>();

  public SnapshotWriter(Catalog catalog) {
    this.catalog = catalog;
    Part summary = SnapshotParts.summary(catalog);
    once(out -> out.accept(summary));
    once(blobs());
    stages.add(this::nextVersions);
    var unfinished = new ArrayList<Part>();
    catalog
        .puts
        .open
        .all()
        .forEach(it -> unfinished.add(SnapshotParts.unfinished(it, catalog.pieces)));
    catalog.puts.dropped.bySeries.forEach(
        (series, its) -> unfinished.add(SnapshotParts.dropped(series, its)));
    once(unfinished::forEach);
    RetryCache cache = catalog.retryCache;
    once(copyOf(cache.requests::forEach, (String id, Outcome _) -> SnapshotParts.request(id)));
    for (var puts :
        List.<Recent<String, ? extends Outcome>>of(cache.puts, cache.offers, cache.sessions)) {
      once(SnapshotWriter.<Outcome>copyOf(puts::forEach, SnapshotParts::put));
    }
    Iterator<KeyName> withRuns = List.copyOf(catalog.puts.runs.byKey.keySet()).iterator();
    stages.add(() -> nextRuns(withRuns));
    catalog.queues.byKey.forEach((key, queue) -> once(batches(key, queue)));
    once(copyOf(catalog.queues.takes::forEach, SnapshotParts::take));
    catalog.versions.beforeChange = this::copyVersions;
    catalog.pieces.beforeChange = this::copyVersions;
    catalog.puts.runs.beforeChange = key -> copiedRuns.computeIfAbsent(key, this::runs);
  }

  /** For a catalog that nothing changes meanwhile. */
  public static void write(Catalog catalog, Consumer<Part> out) {
    try (var writer = new SnapshotWriter(catalog)) {
      for (var step = writer.next(); step.isPresent(); step = writer.next()) {
        step.get().write(out);
      }
    }
  }

  /** Empty after the last. */
  public Optional<Step> next() {
    for (; !stages.isEmpty(); stages.remove()) {
      Step step = stages.element().get();
      if (step != null) {
        return Optional.of(step);
      }
    }
    return Optional.empty();
  }

  private void once(Step step) {
    stages.add(new ArrayDeque<>(List.of(step))::poll);
  }

  private static <V> Step copyOf(
      Consumer<BiConsumer<String, V>> forEach, BiFunction<String, V, Part> part) {
    var ids = new ArrayList<String>();
    var values = new ArrayList<V>();
    forEach.accept((id, value) -> {
      ids.add(id);
      values.add(value);
    });
    return out ->
        IntStream.range(0, ids.size())
            .forEach(i -> out.accept(part.apply(ids.get(i), values.get(i))));
  }

  private Step blobs() {
    var used = new ArrayList<SnapshotProto.Blob>();
    var idle = new ArrayList<SnapshotProto.Blob>();
    catalog.blobs.blobs.forEach((id, blob) -> {
      if (blob.users > 0) {
        used.add(SnapshotParts.blob(id, blob));
      }
    });
    catalog.blobs.idle.forEach((id, blob) -> idle.add(SnapshotParts.blob(id, blob)));
    return out -> {
      used.sort(Comparator.comparing(blob -> new BlobId(blob.getHash()), SnapshotParts.BY_HASH));
      Iterables.concat(used, idle)
          .forEach(blob -> out.accept(Part.newBuilder().setBlob(blob).build()));
    };
  }

  private static Step batches(KeyName key, Queue queue) {
    List<Queue.Batch> batches = List.copyOf(queue.batches.values());
    List<Queue.Range> ready = List.copyOf(queue.ready);
    return out -> {
      var byVersion = Multimaps.index(ready, Queue.Range::version);
      batches.forEach(it -> out.accept(SnapshotParts.batch(key, it, byVersion.get(it.version()))));
    };
  }

  private void copyVersions(KeyName key) {
    if ((lastKey == null || key.compareTo(lastKey) > 0) && copied.add(key)) {
      Optional.ofNullable(catalog.versions.keys.get(key)).ifPresent(this::copy);
    }
  }

  private void copy(Versions.History history) {
    long newest = history.newest;
    for (Version version : history.byNumber.values()) {
      List<List<Home>> homes = version.pieces().stream().map(catalog.pieces::homes).toList();
      copies.add(out -> out.accept(SnapshotParts.version(version, newest, homes)));
    }
  }

  private @Nullable Step nextVersions() {
    if (hasAllVersions) {
      return null;
    }
    var keys = catalog.versions.keys;
    var rest = (lastKey == null ? keys : keys.tailMap(lastKey, false)).entrySet();
    boolean hasMore = false;
    for (var each : Iterables.limit(rest, KEYS_AT_A_TIME)) {
      hasMore = true;
      lastKey = each.getKey();
      if (!copied.remove(lastKey)) {
        copy(each.getValue());
      }
    }
    if (!hasMore) {
      forgetVersions();
    }
    List<Step> some = copies;
    copies = new ArrayList<>();
    return out -> some.forEach(each -> each.write(out));
  }

  private Optional<Part> runs(KeyName key) {
    return Optional.ofNullable(catalog.puts.runs.byKey.get(key))
        .map(runs -> SnapshotParts.runs(key, runs));
  }

  private @Nullable Step nextRuns(Iterator<KeyName> keys) {
    var parts = new ArrayList<Part>();
    while (keys.hasNext() && parts.size() < KEYS_AT_A_TIME) {
      KeyName key = keys.next();
      Optional<Part> copy = copiedRuns.remove(key);
      parts.add((copy == null ? runs(key) : copy).orElseThrow());
    }
    return parts.isEmpty() ? null : parts::forEach;
  }

  private void forgetVersions() {
    hasAllVersions = true;
    catalog.versions.beforeChange = _ -> {};
    catalog.pieces.beforeChange = _ -> {};
  }

  @Override
  public void close() {
    forgetVersions();
    catalog.puts.runs.beforeChange = _ -> {};
  }
}
