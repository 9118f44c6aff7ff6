package io.torchstore.cli;

import com.google.common.collect.Lists;
import io.grpc.BindableService;
import io.grpc.ManagedChannel;
import io.grpc.Server;
import io.grpc.inprocess.InProcessChannelBuilder;
import io.grpc.inprocess.InProcessServerBuilder;
import io.micrometer.core.instrument.MeterRegistry;
import io.torchstore.cli.access.Access;
import io.torchstore.cli.access.AccessConfiguration;
import io.torchstore.cli.access.GrpcAccess;
import io.torchstore.controller.ControllerConfiguration;
import io.torchstore.controller.ControllerSettings;
import io.torchstore.controller.raft.CatalogLog;
import io.torchstore.metrics.Refusals;
import io.torchstore.protocol.Addresses;
import io.torchstore.protocol.StoreException;
import io.torchstore.protocol.routing.Controllers;
import io.torchstore.volume.VolumeConfiguration;
import io.torchstore.volume.VolumeSettings;
import io.torchstore.volume.Volumes;
import io.torchstore.volume.membership.Departure;
import java.io.IOException;
import java.net.InetAddress;
import java.nio.file.Files;
import java.nio.file.Path;
import java.time.Duration;
import java.util.ArrayDeque;
import java.util.Deque;
import java.util.List;
import java.util.concurrent.CompletableFuture;
import java.util.concurrent.Executors;
import java.util.function.Consumer;
import org.springframework.boot.SpringApplication;
import org.springframework.boot.SpringBootConfiguration;
import org.springframework.boot.autoconfigure.EnableAutoConfiguration;
import org.springframework.boot.grpc.server.autoconfigure.GrpcServerExecutorProvider;
import org.springframework.boot.health.contributor.Health;
import org.springframework.boot.health.contributor.HealthIndicator;
import org.springframework.context.ConfigurableApplicationContext;
import org.springframework.context.annotation.Bean;
import org.springframework.context.annotation.Import;
import org.springframework.core.NestedExceptionUtils;
import org.springframework.core.Ordered;
import org.springframework.core.annotation.Order;
import org.springframework.grpc.server.GlobalServerInterceptor;
import org.springframework.grpc.server.lifecycle.GrpcServerLifecycle;
import org.springframework.util.FileSystemUtils;

/** A controller, volumes or both, as one Spring application. Owns its temporary folder. */
final class Service implements AutoCloseable {
  record Listening(
      InetAddress host, String advertisedHost, int port, int httpPort, Access access) {}

  @SpringBootConfiguration(proxyBeanMethods = false)
  @EnableAutoConfiguration
  @Import(AccessConfiguration.class)
  static class Application {
    @Bean
    GrpcServerExecutorProvider virtualThreads() {
      return Executors::newVirtualThreadPerTaskExecutor;
    }

    @Bean
    @GlobalServerInterceptor
    @Order(Ordered.HIGHEST_PRECEDENCE)
    Refusals refusals(MeterRegistry meters) {
      return new Refusals(meters);
    }
  }

  /** Completes with the ready line once the service takes calls. */
  final CompletableFuture<String> ready = new CompletableFuture<>();

  /** Completes if the service cannot go on. */
  final CompletableFuture<StoreException> failed = new CompletableFuture<>();

  /** Only its owner can enter it, and so reach the sockets in it. */
  final Path folder = Files.createTempDirectory("torchstore-");

  private final SpringApplication application = new SpringApplication(Application.class);
  private final Deque<Runnable> toClose = new ArrayDeque<>();
  private final Listening listening;
  private List<String> controllers = List.of();
  private List<Path> sockets = List.of();
  private boolean hasController;
  private boolean hasPeers;
  private boolean hasVolumes;
  private int dataPort;
  private Consumer<Controllers> beforeStop = _ -> {};

  Service(Listening listening) throws IOException {
    this.listening = listening;
    toClose.push(() -> FileSystemUtils.deleteRecursively(folder.toFile()));
    application.setRegisterShutdownHook(false);
    supply("access", listening.access);
    supply("credentials", listening.access.credentials());
    listening.access.tls().ifPresent(tls -> supply("tls", tls));
    HealthIndicator joined = () -> (ready.isDone() ? Health.up() : Health.outOfService()).build();
    supply("joinedHealthIndicator", joined);
    supply("grpcHost", new GrpcHost(listening.host));
  }

  void addController(ControllerSettings settings) {
    hasController = true;
    hasPeers = !settings.log().isLone();
    application.addPrimarySources(List.of(ControllerConfiguration.class));
    supply("controllerSettings", settings);
  }

  /** With no {@code controllers} they join the one in this process. */
  void addVolumes(VolumeSettings settings, List<String> controllers) {
    application.addPrimarySources(List.of(VolumeConfiguration.class));
    supply("volumeSettings", settings);
    this.controllers = controllers;
    hasVolumes = true;
    sockets = settings.volumes().stream().map(VolumeSettings.Identity::socket).toList();
    dataPort = settings.network().dataPort();
  }

  void drainOnStop(String volume, Duration limit) {
    beforeStop = toController -> new Departure(toController, volume, limit).run();
  }

  /** Such a service may never be ready. */
  boolean joinsAnother() {
    return hasPeers || !controllers.isEmpty();
  }

  private void supply(String name, Object bean) {
    application.addInitializers(context -> context.getBeanFactory().registerSingleton(name, bean));
  }

  @SuppressWarnings("FutureReturnValueIgnored") // Their outcomes are `ready` and `failed`.
  synchronized void start() throws IOException {
    ConfigurableApplicationContext context = listen();
    toClose.push(context::close);
    int port = context.getBean(GrpcServerLifecycle.class).getPort();
    listening
        .access
        .ownToken()
        .ifPresent(own -> {
          toClose.push(own::close);
          own.publish(port, sockets);
        });
    int httpPort = context.getEnvironment().getRequiredProperty("local.server.port", Integer.class);
    String line =
        "ready grpc=%s http=%s"
            .formatted(
                Addresses.format(listening.advertisedHost, port),
                Addresses.format(listening.advertisedHost, httpPort));
    if (hasController) {
      CatalogLog log = context.getBean(CatalogLog.class);
      toClose.push(log::handOver);
      log.failure().thenAccept(failed::complete);
      if (!hasVolumes) {
        log.joined().thenRun(() -> ready.complete(line));
        return;
      }
    }
    ManagedChannel toSelf = channelToSelf(context);
    Controllers toController =
        controllers.isEmpty()
            ? new Controllers(List.of(toSelf))
            : Controllers.lastingAt(controllers, listening.access.credentials());
    toClose.push(toController::close);
    Volumes volumes = context.getBean(Volumes.class);
    toClose.push(volumes::close);
    toClose.push(() -> {
      // Otherwise its id may be another volume's.
      if (ready.isDone() && !failed.isDone()) {
        beforeStop.accept(toController);
      }
    });
    volumes.refusal().thenAccept(failed::complete);
    volumes.start(port, toController, toSelf).thenRun(() -> ready.complete(line));
  }

  /** Reports and relayed calls then cost no hop between threads, on the path of every sync. */
  private ManagedChannel channelToSelf(ConfigurableApplicationContext context) throws IOException {
    String name = InProcessServerBuilder.generateName();
    var builder = InProcessServerBuilder.forName(name).directExecutor();
    builder.intercept(context.getBean(GrpcAccess.class));
    context.getBeansOfType(BindableService.class).values().forEach(builder::addService);
    builder.intercept(context.getBean(Refusals.class));
    Server server = builder.build().start();
    toClose.push(server::shutdownNow);
    ManagedChannel channel =
        InProcessChannelBuilder.forName(name)
            .directExecutor()
            .intercept(listening.access.credentials())
            .build();
    toClose.push(channel::shutdownNow);
    return channel;
  }

  private ConfigurableApplicationContext listen() {
    String host = listening.host.getHostAddress();
    // As arguments, these outrank whatever the caller's environment and folder hold.
    List<String> properties =
        Lists.newArrayList(
            "--spring.config.location=classpath:/torchstore.properties",
            "--spring.grpc.server.address=" + host,
            "--spring.grpc.server.port=" + listening.port,
            "--server.address=" + host,
            "--server.port=" + listening.httpPort,
            "--server.tomcat.basedir=" + folder.resolve("http"),
            "--springdoc.api-docs.enabled=" + hasController);
    listening.access.tls().ifPresent(tls -> properties.addAll(tls.properties()));
    try {
      return application.run(properties.toArray(String[]::new));
    } catch (RuntimeException failure) {
      if (NestedExceptionUtils.getMostSpecificCause(failure) instanceof StoreException refusal) {
        throw refusal;
      }
      // Netty's native transport throws no BindException.
      String cause =
          String.valueOf(NestedExceptionUtils.getMostSpecificCause(failure).getMessage());
      if (cause.contains("Address already in use")) {
        throw StoreException.invalid(
            "cannot listen on ports %d%s and %d: one is in use. Choose others with --port%s and --http-port."
                .formatted(
                    listening.port,
                    dataPort == 0 ? "" : ", " + dataPort,
                    listening.httpPort,
                    dataPort == 0 ? "" : ", --data-port"));
      }
      if (cause.contains("Cannot assign requested address")) {
        throw StoreException.invalid(
            "cannot listen on %s, which is not an address of this host. Choose another with --host."
                .formatted(host));
      }
      throw failure;
    }
  }

  @Override
  public synchronized void close() {
    while (!toClose.isEmpty()) {
      toClose.pop().run();
    }
  }
}
