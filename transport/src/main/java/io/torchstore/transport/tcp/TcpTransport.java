package io.torchstore.transport.tcp;

import com.google.common.util.concurrent.Uninterruptibles;
import com.google.protobuf.ByteString;
import io.torchstore.protocol.access.Tokens;
import io.torchstore.transport.Transport;
import io.torchstore.transport.memory.Memory;
import io.torchstore.transport.memory.Runs;
import io.torchstore.transport.memory.Spans;
import io.torchstore.wire.ChunkRequest;
import io.torchstore.wire.TcpHandle;
import java.io.IOException;
import java.io.UncheckedIOException;
import java.net.InetSocketAddress;
import java.nio.channels.ClosedChannelException;
import java.nio.channels.ServerSocketChannel;
import java.nio.channels.SocketChannel;
import java.security.SecureRandom;
import java.time.Duration;
import java.util.Optional;
import java.util.Set;
import java.util.concurrent.ConcurrentHashMap;
import java.util.concurrent.locks.LockSupport;
import java.util.function.BiConsumer;
import javax.net.ssl.SSLContext;

/** The holder's end of the tcp transport. Owns the data port, and a thread for each connection. */
public final class TcpTransport implements Transport {
  public static final String NAME = "tcp";

  private static final int CONNECTIONS = 4096;
  private static final int SECRET_BYTES = 32;
  private static final Duration ACCEPT_RETRY = Duration.ofMillis(100);
  private static final SecureRandom RANDOM = new SecureRandom();

  /** Whoever has the pieces. */
  public interface Holder {
    /** Runs the copy while the piece stays in place, or throws a refusal instead. */
    void copy(ChunkRequest chunk, boolean write, BiConsumer<Spans, Runs> copy);
  }

  /** Whom the port serves, and how it is encrypted. */
  public record Guard(Tokens tokens, Optional<SSLContext> tls) {
    public static final Guard NONE = new Guard(Tokens.NONE, Optional.empty());
  }

  private final ServerSocketChannel listener;
  private final Set<Connection> connections = ConcurrentHashMap.newKeySet();
  private final TcpHandle handle;
  private final Holder holder;
  private final Guard guard;
  private final Duration silence;
  private final Thread acceptor;

  /**
   * Listens at once.
   *
   * @param advertisedHost where clients find that address
   * @param silence how long a peer may move no byte in the middle of a request
   */
  public TcpTransport(
      InetSocketAddress address,
      String advertisedHost,
      Holder holder,
      Guard guard,
      Duration silence) {
    this.holder = holder;
    this.guard = guard;
    this.silence = silence;
    byte[] secret = new byte[SECRET_BYTES];
    RANDOM.nextBytes(secret);
    try {
      listener = ServerSocketChannel.open().bind(address, CONNECTIONS);
    } catch (IOException failure) {
      throw new UncheckedIOException(failure);
    }
    handle =
        TcpHandle.newBuilder()
            .setHost(advertisedHost)
            .setPort(listener.socket().getLocalPort())
            .setTls(guard.tls.isPresent())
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
      guard.tls.ifPresent(connection::secureAsServer);
      new Conversation(connection, holder, guard.tokens, silence).hold(handle.getSecret());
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
  public String name() {
    return NAME;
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
