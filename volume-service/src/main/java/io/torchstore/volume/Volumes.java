package io.torchstore.volume;

import static java.util.concurrent.TimeUnit.SECONDS;

import io.grpc.Channel;
import io.torchstore.protocol.StoreException;
import io.torchstore.transport.memory.Gpu;
import io.torchstore.volume.arena.Arenas;
import io.torchstore.volume.local.Relay;
import io.torchstore.volume.rpc.Volume;
import io.torchstore.volume.rpc.VolumeEndpoint;
import java.util.List;
import java.util.concurrent.CopyOnWriteArrayList;
import java.util.concurrent.Executors;
import java.util.concurrent.ScheduledExecutorService;
import org.slf4j.Logger;
import org.slf4j.LoggerFactory;

/** Starts and stops the volumes of this process. */
public final class Volumes implements AutoCloseable {
  private static final Logger LOG = LoggerFactory.getLogger(Volumes.class);
  private static final long LAPSE_CHECK_SECONDS = 5;

  private final VolumeSettings settings;
  private final VolumeEndpoint endpoint;
  private final List<Volume> volumes = new CopyOnWriteArrayList<>();
  private final ScheduledExecutorService timer =
      Executors.newSingleThreadScheduledExecutor(Thread.ofVirtual().name("lease-timer").factory());

  Volumes(VolumeSettings settings, VolumeEndpoint endpoint) {
    this.settings = settings;
    this.endpoint = endpoint;
  }

  /** Returns once the controller knows every volume. {@code address} is where clients find them. */
  @SuppressWarnings("FutureReturnValueIgnored") // It runs until the timer is shut down.
  public void start(String address, Channel toController, Channel toSelf) {
    List<Gpu> gpus = gpus();
    for (int index = 0; index < settings.count(); index++) {
      var volume =
          new Volume(
              Integer.toString(index),
              new Arenas(settings.memoryBytes(), gpus, settings.gpuMemoryBytes()),
              settings.socketFolder().resolve("volume-" + index),
              toController,
              new Relay(toController, toSelf));
      volumes.add(volume);
      endpoint.add(volume);
      volume.register(address, settings.node());
    }
    timer.scheduleWithFixedDelay(
        () -> volumes.forEach(Volume::endLapsedSessions),
        LAPSE_CHECK_SECONDS,
        LAPSE_CHECK_SECONDS,
        SECONDS);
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
    timer.shutdownNow();
    volumes.forEach(Volume::close);
  }
}
