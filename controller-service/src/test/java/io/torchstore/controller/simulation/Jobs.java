package io.torchstore.controller.simulation;

import io.torchstore.controller.catalog.KeyName;
import io.torchstore.controller.simulation.Job.Identity;
import io.torchstore.controller.simulation.Job.Kind;
import java.util.ArrayList;
import java.util.LinkedHashMap;
import java.util.List;
import java.util.Map;
import java.util.stream.Stream;

/** A scheduler. It keeps a job on each key, and may leave the one before it running as a zombie. */
final class Jobs {
  private static final int MOST_RANKS = 8;
  private static final List<Kind> KINDS =
      List.of(
          Kind.PLAIN,
          Kind.PLAIN,
          Kind.PLAIN,
          Kind.PLAIN,
          Kind.DURABLE,
          Kind.DURABLE,
          Kind.DURABLE,
          Kind.EXPIRING,
          Kind.DURABLE_EXPIRING,
          Kind.OFFERED);

  private final World world;
  private final Network network;
  private final Map<KeyName, Job> current = new LinkedHashMap<>();
  private final List<Rank> ranks = new ArrayList<>();

  Jobs(World world) {
    this.world = world;
    network = world.network;
  }

  /** Those that are alive, oldest first. */
  List<Rank> ranks() {
    for (KeyName key : World.KEYS) {
      if (!current.containsKey(key) || current.get(key).ranks.stream().anyMatch(it -> it.dead)) {
        replace(key);
      }
    }
    ranks.removeIf(rank -> rank.dead);
    return ranks;
  }

  void disturb() {
    ranks();
    Job job = current.get(network.any(World.KEYS));
    switch (network.random.nextInt(4)) {
      case 0 -> replace(job.run.key());
      case 1 -> restart(job);
      default -> rollBack(job);
    }
  }

  private void replace(KeyName key) {
    if (current.containsKey(key) && network.oneIn(2)) {
      current.get(key).ranks.forEach(Rank::die);
    }
    int size = network.random.nextInt(1, 4);
    Identity identity =
        network.oneIn(6) ? Identity.NONE : network.oneIn(3) ? Identity.SHARED : Identity.PROCESSES;
    List<Kind> kinds = Stream.generate(() -> network.any(KINDS)).limit(5).toList();
    start(
        new Job.Run(key, world.newId(), size, identity, kinds, network.oneIn(4), world.volumes), 9);
  }

  /** Starts are told apart only from the first put that the store could fence. */
  private void restart(Job job) {
    long known = job.ranks.stream().filter(rank -> rank.isKnown).count();
    if (known == 0) {
      return;
    }
    for (Rank rank : job.ranks) {
      // While one that the store knows lives on, a new rank passes for one that is late.
      boolean mayLinger =
          job.run.identity() == Identity.SHARED
              || known == job.run.size()
              || (job.run.size() == 2 && !rank.isKnown);
      if (!mayLinger || network.oneIn(3)) {
        rank.die();
      }
    }
    start(job.run, network.any(job.ranks).step - network.random.nextInt(3));
  }

  private void rollBack(Job job) {
    if (job.ranks.stream().allMatch(rank -> rank.isKnown && rank.isPastItsRollback())) {
      job.rollBack(network.any(job.ranks).step - network.random.nextInt(3), world.model.now());
    }
  }

  private void start(Job.Run run, long step) {
    world.leader.pass(1);
    var job = new Job(world, run, step);
    world.leader.pass(1);
    current.put(run.key(), job);
    ranks.removeIf(rank -> rank.dead);
    ranks.addAll(job.ranks);
    ranks.stream()
        .filter(rank -> !current.containsValue(rank.job))
        .limit(Math.max(0, ranks.size() - MOST_RANKS))
        .forEach(Rank::die);
  }

  void end() {
    ranks.forEach(Rank::die);
  }
}
