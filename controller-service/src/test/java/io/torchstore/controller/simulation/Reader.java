package io.torchstore.controller.simulation;

import io.torchstore.controller.catalog.Catalog;
import io.torchstore.controller.catalog.KeyName;
import io.torchstore.controller.catalog.Version;
import java.util.List;
import java.util.Optional;
import java.util.stream.Stream;

/** Locates a key's newest version, and then fetches its pieces one at a time. */
final class Reader extends Network.Host {
  private final World world;

  Reader(World world) {
    this.world = world;
  }

  /** As the leader answers it now. */
  Optional<Version> locate(KeyName key) {
    Catalog catalog = world.leader.catalog;
    Optional<Version> newest = catalog.newest(key);
    Optional<Version> lost = newest.filter(it -> it.pieces().stream().anyMatch(catalog::isLost));
    Optional<Version> found = lost.isEmpty() ? newest : catalog.survivor(key);
    if (lost.isPresent() && world.bug == Bug.PLAIN_SURVIVOR_IS_MISSED) {
      found = found.filter(Version::isDurable);
    }
    world.model.located(
        key,
        new Model.Located(
            found.map(Version::number).orElse(0L),
            lost.map(Version::number).orElse(0L),
            catalog.volumes().stream().anyMatch(volume -> volume.diskBytes() > 0)),
        world.leader.nowMillis);
    return found;
  }

  /** An offer's bytes are its writer's to serve, and are left out. */
  void read(KeyName key) {
    world.network.send(
        world.leader,
        () ->
            locate(key)
                .filter(version -> version.pieces().stream().allMatch(it -> it.offer().isEmpty()))
                .ifPresent(version -> {
                  List<Volume> holders =
                      version.pieces().stream()
                          .map(piece -> world.network.any(world.leader.catalog.homesOf(piece)))
                          .map(home -> world.volume(home.volume()))
                          .toList();
                  world.network.send(this, () -> fetch(version, holders, List.of()));
                }));
  }

  /** A piece that has gone since ends the read with an error, which breaks no promise. */
  private void fetch(Version version, List<Volume> holders, List<Write> got) {
    if (got.size() == holders.size()) {
      world.model.read(got);
      return;
    }
    Volume holder = holders.get(got.size());
    world.network.send(
        holder,
        () -> {
          Write bytes = holder.sealed.get(version.pieces().get(got.size()).id());
          if (bytes != null) {
            fetch(version, holders, Stream.concat(got.stream(), Stream.of(bytes)).toList());
          }
        });
  }
}
