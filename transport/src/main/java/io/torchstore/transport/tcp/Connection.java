package io.torchstore.transport.tcp;

import com.google.protobuf.MessageLite;
import com.google.protobuf.Parser;
import java.io.EOFException;
import java.io.IOException;
import java.io.InterruptedIOException;
import java.io.UncheckedIOException;
import java.net.InetSocketAddress;
import java.net.ProtocolException;
import java.net.SocketTimeoutException;
import java.net.StandardSocketOptions;
import java.net.UnknownHostException;
import java.nio.ByteBuffer;
import java.nio.channels.ByteChannel;
import java.nio.channels.CancelledKeyException;
import java.nio.channels.ClosedSelectorException;
import java.nio.channels.SelectionKey;
import java.nio.channels.Selector;
import java.nio.channels.SocketChannel;
import java.time.Duration;
import java.util.concurrent.TimeUnit;
import javax.net.ssl.SSLContext;
import javax.net.ssl.SSLEngine;
import jdk.net.ExtendedSocketOptions;
import tlschannel.ClientTlsChannel;
import tlschannel.NeedsReadException;
import tlschannel.NeedsWriteException;
import tlschannel.ServerTlsChannel;

/**
 * A socket that carries the frames of data_port.proto and the bytes between them, for one thread at
 * a time. It never blocks in the kernel's send or receive, which could not time out.
 */
final class Connection implements AutoCloseable {
  static final int FRAME_BYTES = 4 << 20;

  private static final Duration FOR_EVER = Duration.ofDays(36_500);

  /** The kernel then closes an idle connection to a host that has vanished. */
  private static final int KEEPALIVE_SECONDS = 30;

  private final SocketChannel channel;
  private final Selector selector;
  private final ByteBuffer length = ByteBuffer.allocate(Integer.BYTES);
  private ByteChannel stream;
  private Duration patience = FOR_EVER;
  private boolean progressRenewsPatience;
  private long dueNanos;

  /** Owns the channel, even if this fails. */
  Connection(SocketChannel channel) throws IOException {
    this.channel = channel;
    stream = channel;
    try {
      channel.configureBlocking(false);
      channel.setOption(StandardSocketOptions.TCP_NODELAY, true);
      channel.setOption(StandardSocketOptions.SO_KEEPALIVE, true);
      channel.setOption(ExtendedSocketOptions.TCP_KEEPIDLE, KEEPALIVE_SECONDS);
      channel.setOption(ExtendedSocketOptions.TCP_KEEPINTERVAL, KEEPALIVE_SECONDS);
      selector = Selector.open();
    } catch (IOException failure) {
      channel.close();
      throw failure;
    }
  }

  void connect(String host, int port) throws IOException {
    var address = new InetSocketAddress(host, port);
    if (address.isUnresolved()) {
      throw new UnknownHostException("unknown host");
    }
    channel.connect(address);
    while (!channel.finishConnect()) {
      checkTime();
      await(SelectionKey.OP_CONNECT);
    }
  }

  /** The handshake is part of the next send or receive. */
  void secureAsClient(SSLEngine engine) {
    stream = ClientTlsChannel.newBuilder(channel, engine).withReleaseBuffers(false).build();
  }

  void secureAsServer(SSLContext context) {
    stream = ServerTlsChannel.newBuilder(channel, context).withReleaseBuffers(false).build();
  }

  /** From now on, fails once no byte has moved for this long. */
  void allowSilence(Duration silence) {
    allowInAll(silence);
    progressRenewsPatience = true;
  }

  /** From now on, fails once this long has passed. */
  void allowInAll(Duration time) {
    patience = time;
    progressRenewsPatience = false;
    dueNanos = System.nanoTime() + TimeUnit.NANOSECONDS.convert(time);
  }

  void send(MessageLite message) throws IOException {
    byte[] body = message.toByteArray();
    send(ByteBuffer.allocate(Integer.BYTES + body.length).putInt(body.length).put(body).flip());
  }

  void send(ByteBuffer bytes) throws IOException {
    move(bytes, SelectionKey.OP_WRITE);
  }

  <T> T receive(Parser<T> parser, int limitBytes) throws IOException {
    receive(length);
    length.clear();
    int size = length.getInt(0);
    if (size < 0 || size > limitBytes) {
      throw new ProtocolException("a frame is above the limit of %d bytes".formatted(limitBytes));
    }
    var body = ByteBuffer.allocate(size);
    receive(body);
    return parser.parseFrom(body.array());
  }

  void receive(ByteBuffer bytes) throws IOException {
    move(bytes, SelectionKey.OP_READ);
  }

  /** Waits, however long, until the peer begins a frame. */
  void awaitInput() throws IOException {
    allowInAll(FOR_EVER);
    receive(length.limit(1));
    length.limit(Integer.BYTES);
  }

  /**
   * Says that nothing more will be sent, and discards what still comes. Closing with bytes unread
   * would reset the connection, and the peer might never see the last frame.
   */
  void drain(int limitBytes) throws IOException {
    channel.shutdownOutput();
    var discarded = ByteBuffer.allocate(64 << 10);
    for (long left = limitBytes; left >= 0; left -= discarded.capacity()) {
      receive(discarded.clear());
    }
  }

  private void move(ByteBuffer bytes, int operation) throws IOException {
    for (boolean unfinished = bytes.hasRemaining(); unfinished; ) {
      int before = bytes.position();
      int blockedOn = attempt(bytes, operation);
      if (bytes.position() == before) {
        checkTime();
      } else if (progressRenewsPatience) {
        allowSilence(patience);
      }
      if (blockedOn != 0) {
        await(blockedOn);
      }
      // TLS may have taken every byte, and still hold its last record.
      unfinished = blockedOn != 0 || bytes.hasRemaining();
    }
  }

  /** Moves what it can. Returns the operation to wait for, or 0. */
  private int attempt(ByteBuffer bytes, int operation) throws IOException {
    try {
      if ((operation == SelectionKey.OP_READ ? stream.read(bytes) : stream.write(bytes)) < 0) {
        throw new EOFException("the connection was closed");
      }
      return stream instanceof SocketChannel && bytes.hasRemaining() ? operation : 0;
    } catch (NeedsReadException _) {
      return SelectionKey.OP_READ;
    } catch (NeedsWriteException _) {
      return SelectionKey.OP_WRITE;
    }
  }

  private void checkTime() throws SocketTimeoutException {
    if (dueNanos - System.nanoTime() <= 0) {
      throw new SocketTimeoutException("no answer in %d ms".formatted(patience.toMillis()));
    }
  }

  private void await(int operation) throws IOException {
    try {
      channel.register(selector, operation);
      selector.select(_ -> {}, Math.max(Math.ceilDiv(dueNanos - System.nanoTime(), 1_000_000), 1));
    } catch (ClosedSelectorException | CancelledKeyException closed) {
      throw new EOFException("the connection was closed");
    }
    if (Thread.currentThread().isInterrupted()) {
      throw new InterruptedIOException("the call was interrupted");
    }
  }

  /** May come from any thread, and fails the call under way. */
  @Override
  public void close() {
    try (channel) {
      selector.close();
    } catch (IOException failure) {
      throw new UncheckedIOException(failure);
    }
  }
}
