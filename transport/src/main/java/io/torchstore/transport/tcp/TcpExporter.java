package io.torchstore.transport.tcp;

import com.google.common.util.concurrent.Uninterruptibles;
import com.google.protobuf.ByteString;
import io.torchstore.transport.Exporter;
import io.torchstore.transport.VolumeContext;
import io.torchstore.transport.memory.Memory;
import io.torchstore.wire.TcpHandle;
import java.io.IOException;
import java.io.UncheckedIOException;
import java.nio.channels.ClosedChannelException;
import java.nio.channels.ServerSocketChannel;
import java.nio.channels.SocketChannel;
import java.security.SecureRandom;
import java.time.Duration;
import java.util.Optional;
import java.util.Set;
import java.util.concurrent.ConcurrentHashMap;
import java.util.concurrent.locks.LockSupport;

/** The holder's end of the tcp transport. Owns the data port, and a thread for each connection. */
final class TcpExporter implements Exporter {
  private static final int CONNECTIONS = 4096;
  private static final int SECRET_BYTES = 32;
  private static final Duration ACCEPT_RETRY = Duration.ofMillis(100);
  private static final SecureRandom RANDOM = new SecureRandom();

  private final ServerSocketChannel listener;
  private final Set<Connection> connections = ConcurrentHashMap.newKeySet();
  private final TcpHandle handle;
  private final VolumeContext volumes;
  private final Thread acceptor;

  /** Listens at once. */
  TcpExporter(VolumeContext volumes) {
    this.volumes = volumes;
    byte[] secret = new byte[SECRET_BYTES];
    RANDOM.nextBytes(secret);
    try {
      listener = ServerSocketChannel.open().bind(volumes.dataPort(), CONNECTIONS);
    } catch (IOException failure) {
      throw new UncheckedIOException(failure);
    }
    handle =
        TcpHandle.newBuilder()
            .setHost(volumes.advertisedHost())
            .setPort(listener.socket().getLocalPort())
            .setTls(volumes.guard().tls().isPresent())
            .setSecret(ByteString.copyFrom(secret))
            .build();
    acceptor = Thread.ofPlatform().daemon().name("data-port").start(this::acceptAll);
  }

  private void acceptAll() {
    while (listener.isOpen()) {
      try {
        admit(listener.accept());
      } catch (ClosedChannelException _) {
        // The loop ends.
      } catch (IOException outOfDescriptors) {
        LockSupport.parkNanos(ACCEPT_RETRY.toNanos());
      }
    }
  }

  private void admit(SocketChannel channel) throws IOException {
    var connection = new Connection(channel);
    connections.add(connection);
    if (connections.size() > CONNECTIONS || !listener.isOpen()) {
      hangUp(connection);
    } else {
      Thread.ofPlatform().daemon().name("data-client").start(() -> serve(connection));
    }
  }

  private void serve(Connection connection) {
    try {
      volumes.guard().tls().ifPresent(connection::secureAsServer);
      new Conversation(connection, volumes.pieces(), volumes.guard().tokens(), volumes.silence())
          .hold(handle.getSecret());
    } catch (IOException | UncheckedIOException _) {
      // The peer has left, fallen silent or sent junk. That concerns no other connection.
    } finally {
      hangUp(connection);
    }
  }

  private void hangUp(Connection connection) {
    connections.remove(connection);
    connection.close();
  }

  @Override
  public ByteString export(Memory memory) {
    return handle.toByteString();
  }

  /** The port checks each request's token. */
  @Override
  public Optional<ByteString> exportAll() {
    return Optional.of(handle.toByteString());
  }

  @Override
  public void close() {
    try {
      listener.close();
    } catch (IOException failure) {
      throw new UncheckedIOException(failure);
    }
    // The kernel goes on listening until that thread has left its accept.
    Uninterruptibles.joinUninterruptibly(acceptor);
    connections.forEach(this::hangUp);
  }
}
