package io.torchstore.transport.tcp;

import static com.google.common.collect.Comparators.min;

import com.google.protobuf.ByteString;
import com.google.protobuf.InvalidProtocolBufferException;
import io.torchstore.protocol.Addresses;
import io.torchstore.protocol.Rpc;
import io.torchstore.protocol.StoreException;
import io.torchstore.protocol.access.Credentials;
import io.torchstore.protocol.access.Trust;
import io.torchstore.transport.remote.HolderSession;
import io.torchstore.wire.DataHello;
import io.torchstore.wire.ErrorCode;
import io.torchstore.wire.LocalReply;
import io.torchstore.wire.TcpHandle;
import java.io.IOException;
import java.nio.channels.SocketChannel;
import java.time.Duration;
import java.util.ArrayDeque;
import java.util.Deque;
import java.util.Optional;
import org.jspecify.annotations.Nullable;

/** Owns this process's idle connections to one data port. */
final class Connections implements HolderSession.Detachable {
  private static final int IDLE = 16;
  private static final Duration CONNECT = Duration.ofSeconds(10);

  /** One request and its answer. */
  interface Exchange<T> {
    T over(Connection connection) throws IOException;
  }

  private final TcpHandle handle;
  private final Optional<Trust> trust;
  private final Deque<Connection> idle = new ArrayDeque<>();
  private boolean closed;
  private volatile ErrorCode unreachable;

  /** {@code neverReached} is the error for as long as no connection has been made. */
  Connections(ByteString handle, Credentials credentials, ErrorCode neverReached) {
    try {
      this.handle = TcpHandle.parseFrom(handle);
    } catch (InvalidProtocolBufferException junk) {
      throw malformed();
    }
    if (this.handle.getPort() < 1 || this.handle.getPort() > 0xffff) {
      throw malformed();
    }
    trust = trustFor(this.handle, credentials);
    unreachable = neverReached;
  }

  private static Optional<Trust> trustFor(TcpHandle handle, Credentials credentials) {
    if (!handle.getTls()) {
      return Optional.empty();
    }
    return Optional.of(
        handle.getCertificate().isEmpty()
            ? credentials.trust().orElseGet(Trust::ofSystem)
            : Trust.only(handle.getCertificate().toByteArray()));
  }

  private static StoreException malformed() {
    return new StoreException(ErrorCode.TRANSPORT_UNAVAILABLE, "the tcp handle is malformed");
  }

  /** A connection is used again only after an exchange that returned. */
  <T> T exchange(Duration patience, Exchange<T> exchange) {
    Connection pooled = takeIdle();
    Connection connection = pooled == null ? connect(patience) : pooled;
    boolean kept = false;
    try {
      connection.allowSilence(patience);
      T result = exchange.over(connection);
      kept = keep(connection);
      return result;
    } catch (IOException failure) {
      closeIdle();
      throw failed(ErrorCode.UNAVAILABLE, failure);
    } finally {
      if (!kept) {
        connection.close();
      }
    }
  }

  /** The body of the next reply. A refusal is thrown. */
  static ByteString reply(Connection connection) throws IOException {
    return Rpc.fromReply(connection.receive(LocalReply.parser(), Connection.FRAME_BYTES));
  }

  private Connection connect(Duration patience) {
    Connection connection = null;
    try {
      connection = new Connection(SocketChannel.open());
      connection.allowInAll(min(patience, CONNECT));
      connection.connect(handle.getHost(), handle.getPort());
      unreachable = ErrorCode.UNAVAILABLE;
      if (trust.isPresent()) {
        connection.secureAsClient(trust.get().engineFor(handle.getHost(), handle.getPort()));
      }
      connection.send(DataHello.newBuilder().setSecret(handle.getSecret()).build());
      return connection;
    } catch (IOException failure) {
      if (connection != null) {
        connection.close();
      }
      boolean givenUp = Thread.currentThread().isInterrupted();
      throw failed(givenUp ? ErrorCode.UNAVAILABLE : unreachable, failure);
    }
  }

  private StoreException failed(ErrorCode code, IOException cause) {
    return new StoreException(
        code,
        "the data port at %s failed: %s"
            .formatted(Addresses.format(handle.getHost(), handle.getPort()), cause.getMessage()));
  }

  private synchronized @Nullable Connection takeIdle() {
    return idle.pollLast();
  }

  private synchronized boolean keep(Connection connection) {
    return !closed && idle.size() < IDLE && idle.add(connection);
  }

  /** After one has failed, the others would most likely fail a call each. */
  private synchronized void closeIdle() {
    idle.forEach(Connection::close);
    idle.clear();
  }

  @Override
  public synchronized void detach() {
    closed = true;
    closeIdle();
  }
}
