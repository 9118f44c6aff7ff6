package io.torchstore.transport.linux;

import static java.lang.foreign.ValueLayout.JAVA_BYTE;
import static java.lang.foreign.ValueLayout.JAVA_LONG;
import static java.nio.charset.StandardCharsets.UTF_8;

import com.google.protobuf.ByteString;
import io.torchstore.protocol.Limits;
import java.lang.foreign.Arena;
import java.lang.foreign.MemorySegment;
import java.nio.file.Path;
import java.util.Optional;
import java.util.OptionalInt;

/**
 * A Unix SOCK_SEQPACKET socket that can pass descriptors, which the JDK's cannot. Its calls block
 * their thread, so that thread should not be virtual.
 */
public final class PacketSocket implements AutoCloseable {
  public static final int PACKET_BYTES = 64 << 10;
  public static final int NO_DESCRIPTOR = -1;

  /** A packet, and the descriptor that came with it: below 0 if this process may open no more. */
  public record Delivery(ByteString packet, OptionalInt descriptor) {}

  private static final int PATH_BYTES = 107;
  private static final ThreadLocal<MemorySegment> RECEIVED =
      ThreadLocal.withInitial(() -> Arena.ofAuto().allocate(PACKET_BYTES));

  private final long descriptor;
  private boolean closed;

  private PacketSocket(long descriptor) {
    this.descriptor = descriptor;
  }

  public static PacketSocket listen(Path path) {
    return open(Native.LISTEN, path.toString(), 0);
  }

  /** Connecting, and each send, throw once they have waited so long for the other end. */
  public static PacketSocket connect(String path, long timeoutSeconds) {
    return open(Native.CONNECT, path, timeoutSeconds);
  }

  private static PacketSocket open(Native how, String path, long timeoutSeconds) {
    Limits.check("the length of the socket path " + path, path.getBytes(UTF_8).length, PATH_BYTES);
    try (var arena = Arena.ofConfined()) {
      return new PacketSocket(how.call(arena.allocateFrom(path).address(), timeoutSeconds));
    }
  }

  /** The next connection. Throws once the socket is shut down. */
  public PacketSocket accept() {
    return new PacketSocket(Native.ACCEPT.call(descriptor));
  }

  /** The next packet, or nothing once either end has closed. */
  public Optional<byte[]> receive() {
    return receive(MemorySegment.NULL);
  }

  private Optional<byte[]> receive(MemorySegment passed) {
    MemorySegment buffer = RECEIVED.get();
    long length =
        Native.RECEIVE_PACKET.attempt(descriptor, buffer.address(), PACKET_BYTES, passed.address());
    return length > 0
        ? Optional.of(buffer.asSlice(0, length).toArray(JAVA_BYTE))
        : Optional.empty();
  }

  /**
   * As {@link #receive()}, for a packet that may bring one descriptor, which the caller then owns.
   */
  public Optional<Delivery> receiveWithDescriptor() {
    try (var arena = Arena.ofConfined()) {
      MemorySegment passed = arena.allocate(JAVA_LONG);
      Optional<ByteString> packet = receive(passed).map(ByteString::copyFrom);
      int file = (int) passed.get(JAVA_LONG, 0);
      return packet.map(it ->
          new Delivery(it, file == NO_DESCRIPTOR ? OptionalInt.empty() : OptionalInt.of(file)));
    }
  }

  public void send(byte[] packet) {
    send(packet, NO_DESCRIPTOR);
  }

  public void send(byte[] packet, int passed) {
    try (var arena = Arena.ofConfined()) {
      long data = arena.allocateFrom(JAVA_BYTE, packet).address();
      Native.SEND_PACKET.call(descriptor, data, packet.length, passed);
    }
  }

  /** Wakes the thread that is blocked on the socket, which then closes it. */
  public synchronized void shutDown() {
    if (!closed) {
      Native.SHUT_DOWN.attempt(descriptor);
    }
  }

  @Override
  public synchronized void close() {
    if (!closed) {
      closed = true;
      Native.CLOSE.call(descriptor);
    }
  }
}
