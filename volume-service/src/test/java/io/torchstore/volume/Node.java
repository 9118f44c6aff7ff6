package io.torchstore.volume;

import io.grpc.Server;
import io.grpc.netty.NettyServerBuilder;
import io.micrometer.core.instrument.Counter;
import io.micrometer.core.instrument.simple.SimpleMeterRegistry;
import io.torchstore.protocol.access.Credentials;
import io.torchstore.protocol.routing.Controllers;
import io.torchstore.transport.VolumeContext;
import io.torchstore.volume.fanout.DeltaMode;
import io.torchstore.volume.rpc.PeerEndpoint;
import io.torchstore.volume.rpc.VolumeEndpoint;
import java.io.IOException;
import java.net.InetAddress;
import java.net.InetSocketAddress;
import java.util.List;
import java.util.Optional;
import java.util.concurrent.CompletableFuture;
import java.util.concurrent.Executors;

/** One volume, which clients and other volumes reach through a wiretap. */
final class Node implements AutoCloseable {
  final String id;
  final Wiretap calls = new Wiretap();
  final Wiretap data = new Wiretap();
  final Volumes volumes;
  final CompletableFuture<Void> registered;

  private final SimpleMeterRegistry meters = new SimpleMeterRegistry();
  private final Controllers controllers;
  private final Server server;

  Node(Cluster cluster, String id, long memoryBytes, int number) throws IOException {
    this.id = id;
    var front = InetAddress.ofLiteral("127.0.%d.1".formatted(number));
    var back = InetAddress.ofLiteral("127.0.%d.2".formatted(number));
    var endpoint = new VolumeEndpoint(meters);
    var settings =
        new VolumeSettings(
            List.of(new VolumeSettings.Identity(id, cluster.folder.resolve("socket-" + number))),
            memoryBytes,
            0,
            cluster.diskBytes.map(
                limit -> new VolumeSettings.Disk(cluster.folder.resolve(id), Optional.of(limit))),
            "node-" + id,
            new VolumeSettings.Network(back, front.getHostAddress(), data.forward(front, back)),
            VolumeContext.Guard.NONE,
            new VolumeSettings.Pulls(
                Credentials.NONE, cluster.forcedTransport, DeltaMode.NEVER, cluster.silence));
    volumes = new Volumes(settings, endpoint, meters);
    server =
        NettyServerBuilder.forAddress(new InetSocketAddress(back, calls.forward(front, back)))
            .executor(Executors.newVirtualThreadPerTaskExecutor())
            .addService(endpoint)
            .addService(new PeerEndpoint(endpoint, Credentials.NONE))
            .build()
            .start();
    controllers = Controllers.lastingAt(List.of(cluster.address()), Credentials.NONE);
    // Nothing here uses the Unix socket, whose calls that last channel would take.
    registered = volumes.start(server.getPort(), controllers, controllers);
  }

  long bytes(String direction, String... moreTags) {
    return (long)
        meters
            .get("torchstore.transfer")
            .tag("direction", direction)
            .tags(moreTags)
            .counters()
            .stream()
            .mapToDouble(Counter::count)
            .sum();
  }

  long copyBytes() {
    return (long) meters.get("torchstore.arena.copies.bytes").gauge().value();
  }

  long onDisk(String what) {
    return (long)
        meters.get("torchstore.disk." + what).meter().measure().iterator().next().getValue();
  }

  @Override
  public void close() throws Exception {
    calls.close();
    data.close();
    volumes.close();
    controllers.close();
    server.shutdownNow();
  }
}
