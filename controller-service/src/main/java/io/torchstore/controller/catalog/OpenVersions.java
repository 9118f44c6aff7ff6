package io.torchstore.controller.catalog;

import java.util.ArrayList;
import java.util.Collection;
import java.util.Comparator;
import java.util.HashMap;
import java.util.LinkedHashSet;
import java.util.List;
import java.util.Map;
import java.util.Optional;

/** Owns the open versions, by key and by how long each has been left alone. */
final class OpenVersions {
  private final Map<KeyName, List<OpenVersion>> byKey = new HashMap<>();
  private final LinkedHashSet<OpenVersion> byLastTouch = new LinkedHashSet<>();

  private final Blobs blobs;

  OpenVersions(Blobs blobs) {
    this.blobs = blobs;
  }

  void add(OpenVersion version) {
    List<OpenVersion> ofKey = byKey.computeIfAbsent(version.series.key(), _ -> new ArrayList<>());
    ofKey.add(version);
    ofKey.sort(Comparator.comparingLong(each -> each.number));
  }

  /** A rank's layout lasts as long as the version, even if its piece is freed. */
  void join(OpenVersion version, OpenVersion.Slot slot) {
    if (version.slot(version.indexFor(slot.put())) == null) {
      blobs.retain(slot.piece().layout());
    }
    version.join(slot);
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
    boolean wasOpen = byLastTouch.remove(version);
    if (wasOpen) {
      version.slots().forEach(slot -> blobs.release(slot.piece().layout()));
    }
    return wasOpen;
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

  /** The version in which a writer's next piece is to follow the put with that id. */
  Optional<OpenVersion> awaitingAfter(KeyName key, String putId) {
    return of(key).stream().filter(version -> version.unfollowed(putId).isPresent()).findFirst();
  }

  /** The version that a put belongs to, if another rank has opened it. */
  Optional<OpenVersion> awaiting(Put put) {
    Series series = Series.of(put);
    return of(put.key()).stream()
        .filter(version -> version.series.equals(series) && version.lacks(put.writer().rank()))
        .findFirst();
  }
}
