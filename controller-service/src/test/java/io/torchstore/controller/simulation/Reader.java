package io.torchstore.controller.simulation;

import io.torchstore.controller.catalog.KeyName;
import io.torchstore.controller.catalog.Piece;
import io.torchstore.controller.catalog.Version;
import io.torchstore.controller.placement.Pool;
import java.util.ArrayList;
import java.util.List;
import java.util.stream.Stream;

/** Locates a key's newest version, and then fetches its pieces one at a time. */
final class Reader extends Network.Host {
  private final World world;

  Reader(World world) {
    this.world = world;
  }

  void read(KeyName key) {
    Model.Bounds bounds = world.model.readBegins(key);
    world.network.send(
        world.leader,
        () -> {
          Version version = world.leader.catalog.newest(key).orElse(null);
          if (version == null) {
            world.model.foundNothing(key);
            return;
          }
          world.model.found(version, bounds);
          var holders = new ArrayList<Volume>();
          for (Piece piece : version.pieces()) {
            List<Pool> homes = world.leader.catalog.homesOf(piece);
            if (homes.isEmpty()) {
              world.model.foundLost(piece);
              return;
            }
            holders.add(world.volume(world.network.any(homes).volume()));
          }
          world.network.send(this, () -> fetch(version, holders, List.of()));
        });
  }

  /** A piece that has gone since ends the read with an error, which breaks no promise. */
  private void fetch(Version version, List<Volume> holders, List<Model.Bytes> got) {
    if (got.size() == holders.size()) {
      world.model.read(got);
      return;
    }
    Volume holder = holders.get(got.size());
    world.network.send(
        holder,
        () -> {
          Model.Bytes bytes = holder.sealed.get(version.pieces().get(got.size()).id());
          if (bytes != null) {
            fetch(version, holders, Stream.concat(got.stream(), Stream.of(bytes)).toList());
          }
        });
  }
}
