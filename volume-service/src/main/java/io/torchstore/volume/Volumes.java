package io.torchstore.volume;

import static java.util.concurrent.TimeUnit.SECONDS;

import io.grpc.Channel;
import io.micrometer.core.instrument.MeterRegistry;
import io.torchstore.protocol.Addresses;
import io.torchstore.protocol.StoreException;
import io.torchstore.protocol.routing.Controllers;
import io.torchstore.service.metrics.Traffic;
import io.torchstore.transport.Exporter;
import io.torchstore.transport.VolumeContext;
import io.torchstore.transport.memory.Gpu;
import io.torchstore.transport.registry.Transports;
import io.torchstore.volume.arena.Arenas;
import io.torchstore.volume.disk.DataFolder;
import io.torchstore.volume.fanout.Upstreams;
import io.torchstore.volume.ledger.Ledger;
import io.torchstore.volume.local.Relay;
import io.torchstore.volume.rpc.Volume;
import io.torchstore.volume.rpc.VolumeEndpoint;
import java.net.InetSocketAddress;
import java.util.ArrayList;
import java.util.HashMap;
import java.util.List;
import java.util.Map;
import java.util.Optional;
import java.util.concurrent.CompletableFuture;
import java.util.concurrent.CopyOnWriteArrayList;
import java.util.concurrent.Executors;
import java.util.concurrent.ScheduledExecutorService;
import org.slf4j.Logger;
import org.slf4j.LoggerFactory;

/** Starts and stops the volumes of this process. */
public final class Volumes implements AutoCloseable {
  private static final Logger LOG = LoggerFactory.getLogger(Volumes.class);
  private static final long LAPSE_CHECK_SECONDS = 1;

  private final VolumeSettings settings;
  private final VolumeEndpoint endpoint;
  private final List<Volume> volumes = new CopyOnWriteArrayList<>();
  private final ScheduledExecutorService timer =
      Executors.newSingleThreadScheduledExecutor(Thread.ofVirtual().name("lease-timer").factory());
  private final CompletableFuture<StoreException> refusal = new CompletableFuture<>();
  private final MeterRegistry meters;
  private final Traffic traffic;
  private final Map<String, Exporter> exporters = new HashMap<>();
  private final Upstreams upstreams;

  Volumes(VolumeSettings settings, VolumeEndpoint endpoint, MeterRegistry meters) {
    this.settings = settings;
    this.endpoint = endpoint;
    this.meters = meters;
    traffic = new Traffic(meters);
    VolumeSettings.Network network = settings.network();
    var address = new InetSocketAddress(network.host(), network.dataPort());
    var context =
        new VolumeContext(
            address, network.advertisedHost(), settings.guard(), endpoint, Ledger.REMOTE_LEASE);
    Transports.ALL.forEach(each -> exporters.put(each.name(), each.serve(context)));
    VolumeSettings.Pulls pulls = settings.pulls();
    upstreams =
        new Upstreams(
            pulls.credentials(), pulls.forcedTransport(), pulls.deltas(), pulls.silence(), traffic);
  }

  /** Completes once the controller knows every volume. Their gRPC server listens on that port. */
  @SuppressWarnings("FutureReturnValueIgnored") // It runs until the timer is shut down.
  public CompletableFuture<Void> start(int port, Controllers controllers, Channel toSelf) {
    List<Gpu> gpus = gpus();
    var shared =
        new Volume.Shared(
            controllers,
            new Relay(controllers, toSelf),
            exporters,
            settings.guard().tokens(),
            upstreams,
            traffic,
            meters);
    String address = Addresses.format(settings.network().advertisedHost(), port);
    var registered = new ArrayList<CompletableFuture<?>>();
    for (VolumeSettings.Identity each : settings.volumes()) {
      var arenas = new Arenas(settings.memoryBytes(), gpus, settings.gpuMemoryBytes());
      Optional<DataFolder> folder =
          settings.disk().map(disk -> DataFolder.open(disk.folderOf(volumes.size()), each.id()));
      var volume = new Volume(each.id(), arenas, folder, this::diskLimit, each.socket(), shared);
      volumes.add(volume);
      endpoint.add(volume);
      registered.add(volume.register(address, settings.node(), refusal::complete));
    }
    timer.scheduleWithFixedDelay(this::tidy, LAPSE_CHECK_SECONDS, LAPSE_CHECK_SECONDS, SECONDS);
    return CompletableFuture.allOf(registered.toArray(CompletableFuture<?>[]::new));
  }

  private long diskLimit(long usedBytes, long freeBytes) {
    return settings.disk().orElseThrow().limit(usedBytes, freeBytes, settings.volumes().size());
  }

  /** Completes if the controller refuses a volume for good. */
  public CompletableFuture<StoreException> refusal() {
    return refusal;
  }

  private void tidy() {
    try {
      volumes.forEach(Volume::endOverdueLeases);
      upstreams.closeIdle();
    } catch (RuntimeException defect) {
      // Thrown on, it would silently end the schedule.
      LOG.error("Ending overdue leases failed.", defect);
    }
  }

  private List<Gpu> gpus() {
    if (settings.gpuMemoryBytes() == 0) {
      LOG.info("No GPU memory is set aside: all values are kept in host memory.");
      return List.of();
    }
    try {
      return Gpu.visible();
    } catch (StoreException none) {
      LOG.warn("No GPU ({}): all values are kept in host memory.", none.getMessage());
      return List.of();
    }
  }

  @Override
  public void close() {
    if (!timer.isShutdown()) {
      timer.shutdownNow();
      volumes.forEach(Volume::close);
      exporters.values().forEach(Exporter::close);
      upstreams.close();
    }
  }
}
