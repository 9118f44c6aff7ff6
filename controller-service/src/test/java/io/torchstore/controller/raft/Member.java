package io.torchstore.controller.raft;

import com.google.common.net.HostAndPort;
import com.google.protobuf.ByteString;
import io.grpc.Server;
import io.grpc.netty.NettyServerBuilder;
import io.micrometer.core.instrument.simple.SimpleMeterRegistry;
import io.torchstore.controller.ControllerParts;
import io.torchstore.controller.ControllerSettings;
import io.torchstore.controller.catalog.Settings;
import io.torchstore.protocol.access.Credentials;
import io.torchstore.protocol.layout.BlobId;
import io.torchstore.wire.BlobChunk;
import io.torchstore.wire.log.LogRecord;
import java.io.IOException;
import java.net.InetAddress;
import java.net.InetSocketAddress;
import java.util.concurrent.Executors;

/** A controller in this JVM, on a loopback port. */
final class Member implements AutoCloseable {
  final ControllerParts parts;
  private final Server server;

  Member(LogSettings settings) throws IOException {
    var rules = new Settings(2, 600_000, 1, 600_000, 600_000, true);
    parts =
        new ControllerParts(
            new ControllerSettings(settings, rules), Credentials.NONE, new SimpleMeterRegistry());
    int port =
        settings.isLone()
            ? 0
            : HostAndPort.fromString(settings.members().get(settings.self())).getPort();
    server =
        NettyServerBuilder.forAddress(new InetSocketAddress(InetAddress.getLoopbackAddress(), port))
            .executor(Executors.newVirtualThreadPerTaskExecutor())
            .addService(parts.forClients)
            .addService(parts.log.endpoint())
            .build()
            .start();
  }

  /** Logs as many MiB of a blob that names this, which then stays in the catalog for a while. */
  BlobId add(String name, int mebibytes) {
    return add(name, mebibytes, 1 << 20);
  }

  BlobId add(String name, int entries, int bytesEach) {
    var id = BlobId.of(ByteString.copyFromUtf8(name));
    ByteString data = ByteString.copyFrom(new byte[bytesEach]);
    for (long each = 0; each < entries; each++) {
      var chunk =
          BlobChunk.newBuilder()
              .setHash(id.hash())
              .setSizeBytes(100 << 20)
              .setOffset(each * bytesEach)
              .setData(data);
      parts.log.submit(LogRecord.newBuilder().setAddChunk(chunk));
    }
    return id;
  }

  long mebibytesOf(BlobId id) {
    return bytesOf(id) >> 20;
  }

  long bytesOf(BlobId id) {
    return parts.log.read(catalog -> catalog.blobBytesHeld(id));
  }

  @Override
  public void close() throws InterruptedException {
    server.shutdownNow().awaitTermination();
    parts.close();
  }
}
