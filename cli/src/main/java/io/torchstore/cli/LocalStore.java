package io.torchstore.cli;

import io.grpc.BindableService;
import io.grpc.ManagedChannel;
import io.grpc.Server;
import io.grpc.inprocess.InProcessChannelBuilder;
import io.grpc.inprocess.InProcessServerBuilder;
import io.torchstore.controller.ControllerConfiguration;
import io.torchstore.controller.ControllerSettings;
import io.torchstore.protocol.StoreException;
import io.torchstore.volume.VolumeConfiguration;
import io.torchstore.volume.VolumeSettings;
import io.torchstore.volume.Volumes;
import java.io.IOException;
import java.nio.file.Files;
import java.nio.file.Path;
import java.time.Duration;
import java.util.concurrent.Executors;
import org.springframework.boot.SpringApplication;
import org.springframework.boot.SpringBootConfiguration;
import org.springframework.boot.autoconfigure.EnableAutoConfiguration;
import org.springframework.boot.grpc.server.autoconfigure.GrpcServerExecutorProvider;
import org.springframework.context.ConfigurableApplicationContext;
import org.springframework.context.annotation.Bean;
import org.springframework.context.annotation.Import;
import org.springframework.core.NestedExceptionUtils;
import org.springframework.grpc.server.lifecycle.GrpcServerLifecycle;
import org.springframework.util.FileSystemUtils;

/** A controller and its volumes in one Spring application. They still meet over gRPC. */
final class LocalStore implements AutoCloseable {
  private static final String HOST = "127.0.0.1";
  private static final Duration OPEN_TIMEOUT = Duration.ofMinutes(30);

  record Options(
      int port,
      int httpPort,
      int volumes,
      long memoryBytes,
      long gpuMemoryBytes,
      int keepVersions) {}

  @SpringBootConfiguration(proxyBeanMethods = false)
  @EnableAutoConfiguration
  @Import({ControllerConfiguration.class, VolumeConfiguration.class})
  static class Application {
    @Bean
    GrpcServerExecutorProvider virtualThreads() {
      return Executors::newVirtualThreadPerTaskExecutor;
    }
  }

  private final Path folder;
  private final ConfigurableApplicationContext context;
  private final int grpcPort;
  private final Server inProcess;
  private final ManagedChannel toSelf;

  private LocalStore(Path folder, ConfigurableApplicationContext context) throws IOException {
    this.folder = folder;
    this.context = context;
    grpcPort = context.getBean(GrpcServerLifecycle.class).getPort();
    // Reports and relayed calls then cost no hop between threads, on the path of every sync.
    String name = InProcessServerBuilder.generateName();
    var builder = InProcessServerBuilder.forName(name).directExecutor();
    context.getBeansOfType(BindableService.class).values().forEach(builder::addService);
    inProcess = builder.build().start();
    toSelf = InProcessChannelBuilder.forName(name).directExecutor().build();
    context.getBean(Volumes.class).start(grpcAddress(), toSelf, toSelf);
  }

  static LocalStore start(Options options) throws IOException {
    // Only its owner can enter a temporary folder, and so reach the volumes' sockets.
    Path folder = Files.createTempDirectory("torchstore-");
    try {
      return new LocalStore(folder, run(options, folder));
    } catch (RuntimeException failure) {
      FileSystemUtils.deleteRecursively(folder);
      // Netty's native transport throws no BindException.
      String cause =
          String.valueOf(NestedExceptionUtils.getMostSpecificCause(failure).getMessage());
      if (cause.contains("Address already in use")) {
        throw StoreException.invalid(
            "cannot listen on ports %d and %d: one is in use. Choose others with --port and --http-port."
                .formatted(options.port, options.httpPort));
      }
      throw failure;
    }
  }

  private static ConfigurableApplicationContext run(Options options, Path folder) {
    var application = new SpringApplication(Application.class);
    application.setRegisterShutdownHook(false);
    application.addInitializers(context -> {
      var beans = context.getBeanFactory();
      beans.registerSingleton(
          "controllerSettings",
          new ControllerSettings(folder.resolve("log"), options.keepVersions, OPEN_TIMEOUT));
      beans.registerSingleton(
          "volumeSettings",
          new VolumeSettings(
              options.volumes, options.memoryBytes, options.gpuMemoryBytes, "local", folder));
    });
    // As arguments, these outrank whatever the caller's environment and folder hold.
    return application.run(
        "--spring.config.location=classpath:/torchstore.properties",
        "--spring.grpc.server.address=" + HOST,
        "--spring.grpc.server.port=" + options.port,
        "--server.address=" + HOST,
        "--server.port=" + options.httpPort,
        "--server.tomcat.basedir=" + folder.resolve("http"));
  }

  String grpcAddress() {
    return HOST + ":" + grpcPort;
  }

  String httpAddress() {
    return HOST + ":" + context.getEnvironment().getProperty("local.server.port");
  }

  @Override
  public void close() {
    context.getBean(Volumes.class).close();
    toSelf.shutdownNow();
    inProcess.shutdownNow();
    context.close();
    FileSystemUtils.deleteRecursively(folder.toFile());
  }
}
