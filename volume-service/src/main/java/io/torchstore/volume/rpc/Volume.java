package io.torchstore.volume.rpc;

import com.google.common.base.Ticker;
import io.micrometer.core.instrument.MeterRegistry;
import io.torchstore.protocol.StoreException;
import io.torchstore.protocol.access.Role;
import io.torchstore.protocol.access.Tokens;
import io.torchstore.protocol.routing.Controllers;
import io.torchstore.service.metrics.Traffic;
import io.torchstore.transport.Exporter;
import io.torchstore.transport.ucx.UcxTransport;
import io.torchstore.volume.arena.Arenas;
import io.torchstore.volume.disk.DataFolder;
import io.torchstore.volume.fanout.FanOut;
import io.torchstore.volume.fanout.Replicator;
import io.torchstore.volume.fanout.Upstreams;
import io.torchstore.volume.ledger.CopyCache;
import io.torchstore.volume.ledger.DiskTier;
import io.torchstore.volume.ledger.Holds;
import io.torchstore.volume.ledger.Ledger;
import io.torchstore.volume.ledger.LedgerMeters;
import io.torchstore.volume.ledger.Pools;
import io.torchstore.volume.local.LocalSocket;
import io.torchstore.volume.local.Relay;
import io.torchstore.volume.membership.ControllerClient;
import io.torchstore.wire.ErrorCode;
import io.torchstore.wire.VolumeInfo;
import io.torchstore.wire.VolumeRef;
import java.nio.file.Path;
import java.util.Map;
import java.util.Optional;
import java.util.concurrent.CompletableFuture;
import java.util.concurrent.ThreadLocalRandom;
import java.util.function.Consumer;
import java.util.function.LongBinaryOperator;

/** One volume: puts together its ledger, its transports and what answers its calls. */
public final class Volume implements AutoCloseable {
  /** What the volumes of a process have in common. */
  public record Shared(
      Controllers controllers,
      Relay relay,
      Map<String, Exporter> exporters,
      Tokens tokens,
      Upstreams upstreams,
      Traffic traffic,
      MeterRegistry meters) {}

  final Writes writes;
  final SmallValues smallValues;
  final Leases leases;
  final Transfers transfers;
  final Holds holds;

  private final VolumeRef self;
  private final Path socketPath;
  private final Arenas arenas;
  private final Ledger ledger;
  private final CopyCache copies;
  private final ControllerClient controller;
  private final Optional<DiskTier> disk;
  private final FanOut fanOut;
  private final LocalSocket socket;
  private final Tokens tokens;

  public Volume(
      String id,
      Arenas arenas,
      Optional<DataFolder> folder,
      LongBinaryOperator diskLimit,
      Path socketPath,
      Shared shared) {
    this.self =
        VolumeRef.newBuilder()
            .setId(id)
            .setIncarnation(ThreadLocalRandom.current().nextLong())
            .build();
    this.socketPath = socketPath;
    this.arenas = arenas;
    ledger = new Ledger(arenas, Ticker.systemTicker());
    new LedgerMeters(id, ledger, arenas).bindTo(shared.meters);
    copies = new CopyCache(ledger);
    controller = new ControllerClient(shared.controllers, self, ledger);
    holds = new Holds(ledger, controller::reportGone);
    tokens = shared.tokens;
    disk =
        folder.map(its ->
            new DiskTier(
                id,
                ledger,
                arenas,
                its,
                diskLimit,
                controller::reportWritten,
                controller::reportLost));
    fanOut =
        new FanOut(ledger, copies, arenas, controller, shared.upstreams, shared.exporters.values());
    transfers = new Transfers(ledger, arenas, shared.exporters, shared.traffic);
    writes =
        new Writes(
            id, ledger, new Pools(ledger, arenas), copies, disk, arenas, controller, transfers);
    smallValues = new SmallValues(ledger.arrivals, controller, shared.traffic);
    leases = new Leases(ledger, copies, disk, fanOut, transfers);
    socket =
        new LocalSocket(
            socketPath,
            self,
            ledger,
            shared.exporters.values(),
            tokens,
            shared.relay,
            controller::reportGone);
  }

  public VolumeRef ref() {
    return self;
  }

  /** Completes once the controller may place pieces here. {@code refused} may come at any time. */
  public CompletableFuture<Boolean> register(
      String address, String node, Consumer<StoreException> refused) {
    var info =
        VolumeInfo.newBuilder()
            .setRef(self)
            .setAddress(address)
            .setNode(node)
            .setHasRdma(UcxTransport.hasRdma())
            .setSocketPath(socketPath.toString());
    for (String gpu : arenas.poolNames()) {
      info.addPoolsBuilder()
          .setGpu(gpu)
          .setCapacityBytes(arenas.pool(gpu).capacityBytes())
          .setDiskBytes(
              disk.filter(_ -> gpu.equals(Arenas.HOST)).map(DiskTier::hostBytes).orElse(0L));
    }
    Optional<DataFolder> folder = disk.map(DiskTier::folder);
    var registered = new CompletableFuture<Boolean>();
    controller.follow(
        info.build(),
        folder.map(DataFolder::storeId).orElse(""),
        new Replicator(self.getId(), ledger, copies, disk, fanOut, controller)::begin,
        storeId -> {
          folder.ifPresent(its -> its.join(storeId));
          fanOut.reportAll();
          registered.complete(true);
        },
        refusal ->
            refused.accept(
                folder
                    .filter(_ -> refusal.code() == ErrorCode.STORE_REPLACED)
                    .map(Volume::ofAnotherStore)
                    .orElse(refusal)));
    return registered;
  }

  private static StoreException ofAnotherStore(DataFolder folder) {
    return new StoreException(
        ErrorCode.STORE_REPLACED,
        ("%s holds the data of store %s, and the controller runs another. Check --controller and the"
                + " controller's --data-dir. To join this one empty, give the volume another --data-dir.")
            .formatted(folder.path(), folder.storeId()));
  }

  public void endOverdueLeases() {
    ledger.endLapsed().forEach(controller::reportGone);
    holds.endRevoked(this::isRevoked);
    holds.takeDue();
  }

  private boolean isRevoked(String token, Role needed) {
    try {
      return !tokens.bearerOf(token).role().includes(needed);
    } catch (StoreException refusal) {
      return refusal.code() == ErrorCode.ACCESS_DENIED;
    }
  }

  @Override
  public void close() {
    controller.close();
    socket.close();
    copies.evictAll();
    disk.ifPresent(DiskTier::close);
  }
}
