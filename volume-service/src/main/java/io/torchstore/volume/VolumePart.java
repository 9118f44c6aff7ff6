package io.torchstore.volume;

import io.grpc.BindableService;
import io.grpc.ManagedChannel;
import io.grpc.Server;
import io.grpc.ServerInterceptors;
import io.grpc.ServerServiceDefinition;
import io.grpc.inprocess.InProcessChannelBuilder;
import io.grpc.inprocess.InProcessServerBuilder;
import io.torchstore.protocol.Durations;
import io.torchstore.protocol.StoreException;
import io.torchstore.protocol.access.Credentials;
import io.torchstore.protocol.routing.Controllers;
import io.torchstore.service.StorePart;
import io.torchstore.service.access.GrpcAccess;
import io.torchstore.service.metrics.Refusals;
import io.torchstore.volume.local.DirectCalls;
import io.torchstore.volume.membership.Departure;
import java.io.IOException;
import java.io.UncheckedIOException;
import java.nio.file.Path;
import java.time.Duration;
import java.util.ArrayDeque;
import java.util.Deque;
import java.util.List;
import java.util.concurrent.CompletableFuture;
import org.springframework.context.ApplicationContext;

/** Owns the volumes' channels: to the controllers, and to the services of this process. */
final class VolumePart implements StorePart {
  private final VolumeProperties properties;
  private final VolumeSettings settings;
  private final Volumes volumes;
  private final ApplicationContext context;
  private final Deque<Runnable> toClose = new ArrayDeque<>();

  VolumePart(
      VolumeProperties properties,
      VolumeSettings settings,
      Volumes volumes,
      ApplicationContext context) {
    this.properties = properties;
    this.settings = settings;
    this.volumes = volumes;
    this.context = context;
  }

  @Override
  public CompletableFuture<?> start(int port) {
    if (!joinsAnother() && context.getBeanNamesForType(StorePart.class).length == 1) {
      throw StoreException.invalid("set torchstore.volume.controller to the store's address");
    }
    Credentials credentials = settings.pulls().credentials();
    ManagedChannel toSelf = channelToSelf(credentials);
    Controllers controllers =
        joinsAnother()
            ? Controllers.lastingAt(properties.controllers(), credentials)
            : new Controllers(List.of(toSelf));
    toClose.push(controllers::close);
    toClose.push(volumes::close);
    CompletableFuture<Void> joined = volumes.start(port, controllers, toSelf);
    toClose.push(() -> {
      // Otherwise its id may be another volume's.
      if (properties.drainOnStop() != null && joined.isDone() && !failure().isDone()) {
        Duration limit = Durations.parse(properties.drainOnStop());
        new Departure(controllers, settings.volumes().getFirst().id(), limit).run();
      }
    });
    return joined;
  }

  /** Reports and relayed calls then cost no hop between threads, on the path of every sync. */
  private ManagedChannel channelToSelf(Credentials credentials) {
    String name = InProcessServerBuilder.generateName();
    var builder = InProcessServerBuilder.forName(name).directExecutor();
    List<ServerServiceDefinition> services =
        context.getBeansOfType(BindableService.class).values().stream()
            .map(it ->
                ServerInterceptors.intercept(
                    it, context.getBean(GrpcAccess.class), context.getBean(Refusals.class)))
            .toList();
    builder.addServices(services);
    var direct = new DirectCalls(services);
    toClose.push(direct::close);
    try {
      Server server = builder.build().start();
      toClose.push(server::shutdownNow);
    } catch (IOException failure) {
      throw new UncheckedIOException(failure);
    }
    ManagedChannel channel =
        InProcessChannelBuilder.forName(name)
            .directExecutor()
            .intercept(direct, credentials)
            .build();
    toClose.push(channel::shutdownNow);
    return channel;
  }

  @Override
  public CompletableFuture<StoreException> failure() {
    return volumes.refusal();
  }

  @Override
  public boolean joinsAnother() {
    return !properties.controllers().isEmpty();
  }

  @Override
  public List<Path> sockets() {
    return settings.volumes().stream().map(VolumeSettings.Identity::socket).toList();
  }

  @Override
  public void stop() {
    while (!toClose.isEmpty()) {
      toClose.pop().run();
    }
  }
}
