package io.torchstore.controller.catalog;

import java.util.ArrayList;
import java.util.Collection;
import java.util.HashMap;
import java.util.LinkedHashSet;
import java.util.List;
import java.util.Map;
import java.util.Optional;

/** Owns the open versions, by key and by how long each has been left alone. */
final class OpenVersions {
  private final Map<KeyName, List<OpenVersion>> byKey = new HashMap<>();
  private final LinkedHashSet<OpenVersion> byLastTouch = new LinkedHashSet<>();

  void add(OpenVersion version) {
    byKey.computeIfAbsent(version.series.key(), _ -> new ArrayList<>()).add(version);
  }

  void touch(OpenVersion version, long nowMillis) {
    version.touchedMillis = nowMillis;
    byLastTouch.addLast(version);
  }

  /** Returns whether it was open. */
  boolean remove(OpenVersion version) {
    byKey.computeIfPresent(
        version.series.key(),
        (_, versions) -> {
          versions.remove(version);
          return versions.isEmpty() ? null : versions;
        });
    return byLastTouch.remove(version);
  }

  /** A copy, oldest first. */
  List<OpenVersion> of(KeyName key) {
    return List.copyOf(byKey.getOrDefault(key, List.of()));
  }

  Collection<OpenVersion> all() {
    return byLastTouch;
  }

  Optional<OpenVersion> leftLongest() {
    return byLastTouch.isEmpty() ? Optional.empty() : Optional.of(byLastTouch.getFirst());
  }

  /** The version that a put belongs to, if another rank has opened it. */
  Optional<OpenVersion> awaiting(Put put) {
    Series series = Series.of(put);
    return of(put.key()).stream()
        .filter(version -> version.series.equals(series) && version.lacks(put.writer().rank()))
        .findFirst();
  }
}
