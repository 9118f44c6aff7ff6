package io.torchstore.volume;

import static org.assertj.core.api.Assertions.assertThat;

import io.grpc.Server;
import io.grpc.netty.NettyServerBuilder;
import io.micrometer.core.instrument.simple.SimpleMeterRegistry;
import io.torchstore.controller.ControllerParts;
import io.torchstore.controller.ControllerSettings;
import io.torchstore.controller.catalog.Settings;
import io.torchstore.controller.raft.LogSettings;
import io.torchstore.protocol.access.Credentials;
import io.torchstore.volume.fanout.Upstreams;
import java.io.IOException;
import java.net.InetAddress;
import java.net.InetSocketAddress;
import java.nio.file.Path;
import java.time.Duration;
import java.util.ArrayDeque;
import java.util.Deque;
import java.util.Optional;
import java.util.concurrent.Executors;
import java.util.concurrent.locks.LockSupport;
import java.util.function.BooleanSupplier;

/** A controller and volumes in this JVM, which meet only over loopback sockets. */
final class Cluster implements AutoCloseable {
  static final int MIB = 1 << 20;

  final Path folder;
  final Client client;
  Optional<String> forcedTransport = Optional.empty();
  Optional<Long> diskBytes = Optional.empty();
  Duration silence = Upstreams.SILENCE;

  private final Deque<AutoCloseable> toClose = new ArrayDeque<>();
  private final ControllerParts controller;
  private Server server;
  private int port;

  Cluster(Path folder) throws IOException {
    this.folder = folder;
    var settings =
        new ControllerSettings(
            LogSettings.lone(folder.resolve("log"), true),
            new Settings(2, 600_000, 1, 600_000, 600_000, true));
    controller = new ControllerParts(settings, Credentials.NONE, new SimpleMeterRegistry());
    toClose.push(controller);
    listen();
    toClose.push(() -> server.shutdownNow());
    client = new Client(address());
    toClose.push(client);
  }

  void listen() throws IOException {
    server =
        NettyServerBuilder.forAddress(new InetSocketAddress(InetAddress.getLoopbackAddress(), port))
            .executor(Executors.newVirtualThreadPerTaskExecutor())
            .addService(controller.forClients)
            .addService(controller.forVolumes)
            .build()
            .start();
    port = server.getPort();
  }

  /** Breaks every connection to the controller, which keeps its catalog. */
  void stopListening() throws InterruptedException {
    server.shutdownNow().awaitTermination();
  }

  boolean isAway(String volume) {
    return controller.log.read(catalog -> catalog.isAway(volume));
  }

  String address() {
    return "127.0.0.1:" + port;
  }

  /** Returns at once. */
  Node startVolume(String id, long memoryBytes) throws IOException {
    var node = new Node(this, id, memoryBytes, toClose.size());
    toClose.push(node);
    return node;
  }

  Node volume(String id, long memoryBytes) throws IOException {
    Node node = startVolume(id, memoryBytes);
    node.registered.join();
    return node;
  }

  static void eventually(String what, BooleanSupplier condition) {
    long until = System.nanoTime() + Duration.ofSeconds(30).toNanos();
    while (!condition.getAsBoolean()) {
      assertThat(until - System.nanoTime()).as("time left until " + what).isPositive();
      LockSupport.parkNanos(Duration.ofMillis(10).toNanos());
    }
  }

  @Override
  public void close() throws Exception {
    while (!toClose.isEmpty()) {
      toClose.pop().close();
    }
  }
}
