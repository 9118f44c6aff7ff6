package io.torchstore.cli.admin;

import com.google.common.base.Stopwatch;
import com.google.common.util.concurrent.Uninterruptibles;
import io.torchstore.cli.client.Catalog;
import io.torchstore.cli.client.ClientCommand;
import io.torchstore.cli.client.Exit;
import io.torchstore.cli.client.Output;
import io.torchstore.cli.client.Progress;
import io.torchstore.controller.view.Store;
import io.torchstore.controller.view.Volume;
import io.torchstore.wire.ControllerGrpc;
import io.torchstore.wire.DrainRequest;
import java.time.Duration;
import java.util.List;
import java.util.UUID;
import picocli.CommandLine.Command;
import picocli.CommandLine.Option;
import picocli.CommandLine.Parameters;

/** {@code torchstore drain}. */
@Command(
    name = "drain",
    description = {
      "Moves a volume's pieces to the others, so that it can be stopped. Needs an admin token.",
      "It gives up waiting once the drain has been held up for the time-out."
    })
public final class Drain extends ClientCommand {
  private static final Duration POLL = Duration.ofMillis(100);

  @Parameters(paramLabel = "VOLUME")
  private String id = "";

  @Option(names = "--no-wait", description = "Returns once the drain has begun.")
  private boolean noWait;

  @Option(names = "--cancel", description = "Lets the volume take pieces again.")
  private boolean cancel;

  @Override
  protected void run() {
    try (var catalog = new Catalog(options, (cancel ? "cancel the drain of " : "drain ") + id)) {
      var request = DrainRequest.newBuilder().setRequestId(UUID.randomUUID().toString());
      request.setVolume(id).setDraining(!cancel);
      Volume volume = Volume.of(catalog.ask(ControllerGrpc.getDrainMethod(), request.build()));
      if (!cancel) {
        warnIfTooFew(Store.of(catalog.status()));
      }
      if (!cancel && !noWait) {
        volume = awaitEmpty(catalog, volume);
      }
      print(volume, Output.escaped("Volume %s is %s.".formatted(id, volume.state())));
    }
  }

  /** With none left, the drain itself says so. */
  private static void warnIfTooFew(Store store) {
    if (store.volumesUp() > 0 && store.volumesUp() < store.replication()) {
      Output.say(
          "replication needs %d volumes, and this leaves %d. Pieces lose a replica and puts fail until you add a volume or --cancel."
              .formatted(store.replication(), store.volumesUp()));
    }
  }

  private Volume awaitEmpty(Catalog catalog, Volume first) {
    Volume volume = first;
    boolean warned = false;
    var unhindered = Stopwatch.createStarted();
    try (var progress = new Progress("Draining", usedBytes(first))) {
      while (volume.state() == Volume.State.DRAINING) {
        if (volume.obstacle() == null) {
          unhindered.reset().start();
        } else if (unhindered.elapsed().compareTo(options.timeout()) > 0) {
          throw catalog.failure(
              Exit.OTHER,
              volume.obstacle() + " (The drain goes on when it can; --cancel ends it.)");
        }
        Uninterruptibles.sleepUninterruptibly(POLL);
        Volume later = find(catalog);
        if (later.obstacle() != null && !warned) {
          warned = true;
          Output.say("held up: " + later.obstacle());
        }
        progress.advance(usedBytes(volume) - usedBytes(later));
        volume = later;
      }
    }
    if (volume.state() != Volume.State.DRAINED) {
      throw catalog.failure(Exit.OTHER, "the drain was cancelled, or the volume has restarted");
    }
    return volume;
  }

  /** The controller forgets a volume only once it is drained and away. */
  private Volume find(Catalog catalog) {
    return Volume.allOf(catalog.status()).stream()
        .filter(volume -> volume.id().equals(id))
        .findFirst()
        .orElseGet(() -> new Volume(id, "", "", Volume.State.DRAINED, null, false, 0, List.of()));
  }

  private static long usedBytes(Volume volume) {
    return volume.pools().stream().mapToLong(Volume.Pool::usedBytes).sum();
  }
}
