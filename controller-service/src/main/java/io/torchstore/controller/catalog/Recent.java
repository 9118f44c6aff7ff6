package io.torchstore.controller.catalog;

import java.util.LinkedHashMap;
import java.util.function.BiConsumer;
import org.jspecify.annotations.Nullable;

/** A map that keeps only its latest additions. Lookups do not change what it keeps. */
final class Recent<K, V> {
  private final LinkedHashMap<K, V> entries = new LinkedHashMap<>();
  private final int capacity;

  Recent(int capacity) {
    this.capacity = capacity;
  }

  @Nullable V get(K key) {
    return entries.get(key);
  }

  /** Returns what made way for it, if anything. */
  @Nullable V put(K key, V value) {
    entries.put(key, value);
    return entries.size() > capacity ? entries.pollFirstEntry().getValue() : null;
  }

  /** As {@link #put}, and a key that it has becomes the latest. */
  void putLast(K key, V value) {
    entries.remove(key);
    put(key, value);
  }

  /** Oldest first. */
  void forEach(BiConsumer<? super K, ? super V> action) {
    entries.forEach(action);
  }
}
