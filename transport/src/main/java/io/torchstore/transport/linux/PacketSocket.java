package io.torchstore.transport.linux;

import static java.lang.foreign.ValueLayout.JAVA_BYTE;
import static java.lang.foreign.ValueLayout.JAVA_INT;
import static java.lang.foreign.ValueLayout.JAVA_LONG;
import static java.lang.foreign.ValueLayout.JAVA_SHORT;
import static java.nio.charset.StandardCharsets.UTF_8;

import com.google.protobuf.ByteString;
import io.torchstore.protocol.Limits;
import java.io.UncheckedIOException;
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

  /** A packet, and the descriptor that came with it: -1 if this process may open no more. */
  public record Delivery(ByteString packet, OptionalInt descriptor) {}

  private static final short AF_UNIX = 1;
  private static final long SOCK_SEQPACKET = 5;
  private static final long SOCK_CLOEXEC = 0x80000;
  private static final int MSG_CTRUNC = 0x8;
  private static final long MSG_NOSIGNAL = 0x4000;
  private static final long MSG_CMSG_CLOEXEC = 0x40000000;
  private static final long SO_SNDTIMEO = 21;
  private static final long SHUT_RDWR = 2;
  private static final int SOL_SOCKET = 1;
  private static final int SCM_RIGHTS = 1;
  private static final int PATH_BYTES = 107;
  private static final int BACKLOG = 1024;

  private final long descriptor;
  private boolean closed;

  private PacketSocket(long descriptor) {
    this.descriptor = descriptor;
  }

  public static PacketSocket listen(Path path) {
    try (var arena = Arena.ofConfined()) {
      MemorySegment address = address(path.toString(), arena);
      PacketSocket socket = open();
      Libc.BIND.call(socket.descriptor, address.address(), address.byteSize());
      Libc.LISTEN.call(socket.descriptor, BACKLOG);
      return socket;
    }
  }

  /** Connecting, and each send, throw once they have waited so long for the other end. */
  public static PacketSocket connect(String path, long timeoutSeconds) {
    try (var arena = Arena.ofConfined()) {
      MemorySegment address = address(path, arena);
      MemorySegment time = arena.allocateFrom(JAVA_LONG, timeoutSeconds, 0);
      PacketSocket socket = open();
      try {
        Libc.SETSOCKOPT.call(
            socket.descriptor, SOL_SOCKET, SO_SNDTIMEO, time.address(), time.byteSize());
        Libc.CONNECT.call(socket.descriptor, address.address(), address.byteSize());
        return socket;
      } catch (UncheckedIOException failure) {
        socket.close();
        throw failure;
      }
    }
  }

  private static PacketSocket open() {
    return new PacketSocket(Libc.SOCKET.call(AF_UNIX, SOCK_SEQPACKET | SOCK_CLOEXEC, 0));
  }

  private static MemorySegment address(String path, Arena arena) {
    Limits.check("the length of the socket path " + path, path.getBytes(UTF_8).length, PATH_BYTES);
    MemorySegment address = arena.allocate(2 + PATH_BYTES + 1, 2);
    address.set(JAVA_SHORT, 0, AF_UNIX);
    address.setString(2, path);
    return address;
  }

  /** The next connection. Throws once the socket is shut down. */
  public PacketSocket accept() {
    return new PacketSocket(Libc.ACCEPT4.call(descriptor, 0, 0, SOCK_CLOEXEC));
  }

  /** The next packet, or nothing once either end has closed. */
  public Optional<byte[]> receive() {
    try (var arena = Arena.ofConfined()) {
      MemorySegment buffer = arena.allocate(PACKET_BYTES);
      long length = Libc.RECVFROM.attempt(descriptor, buffer.address(), PACKET_BYTES);
      return length > 0
          ? Optional.of(buffer.asSlice(0, length).toArray(JAVA_BYTE))
          : Optional.empty();
    }
  }

  /**
   * As {@link #receive}, for a packet that may bring one descriptor, which the caller then owns.
   */
  public Optional<Delivery> receiveWithDescriptor() {
    try (var arena = Arena.ofConfined()) {
      MemorySegment buffer = arena.allocate(PACKET_BYTES);
      long vector = arena.allocateFrom(JAVA_LONG, buffer.address(), PACKET_BYTES).address();
      MemorySegment control = arena.allocate(16 + 4, 8);
      MemorySegment header =
          arena.allocateFrom(JAVA_LONG, 0, 0, vector, 1, control.address(), control.byteSize(), 0);
      long length = Libc.RECVMSG.attempt(descriptor, header.address(), MSG_CMSG_CLOEXEC);
      if (length <= 0) {
        return Optional.empty();
      }
      boolean passed = header.get(JAVA_LONG, 40) > 0 && control.get(JAVA_INT, 12) == SCM_RIGHTS;
      OptionalInt otherwise =
          (header.get(JAVA_INT, 48) & MSG_CTRUNC) == 0 ? OptionalInt.empty() : OptionalInt.of(-1);
      return Optional.of(
          new Delivery(
              ByteString.copyFrom(buffer.asSlice(0, length).toArray(JAVA_BYTE)),
              passed ? OptionalInt.of(control.get(JAVA_INT, 16)) : otherwise));
    }
  }

  /**
   * Sends a packet with any number of descriptors.
   *
   * <pre>
   * msghdr   0 name | 8 namelen | 16 iov | 24 iovlen | 32 control | 40 controllen | 48 flags
   * iovec    0 base | 8 len
   * cmsghdr  0 len  | 8 level   | 12 type | 16 descriptors
   * </pre>
   */
  public void send(byte[] packet, int... descriptors) {
    try (var arena = Arena.ofConfined()) {
      long data = arena.allocateFrom(JAVA_BYTE, packet).address();
      long vector = arena.allocateFrom(JAVA_LONG, data, packet.length).address();
      MemorySegment control = arena.allocate(16 + 4L * descriptors.length, 8);
      control.set(JAVA_LONG, 0, control.byteSize());
      control.set(JAVA_INT, 8, SOL_SOCKET);
      control.set(JAVA_INT, 12, SCM_RIGHTS);
      MemorySegment.copy(descriptors, 0, control, JAVA_INT, 16, descriptors.length);
      long controlBytes = descriptors.length == 0 ? 0 : control.byteSize();
      MemorySegment header =
          arena.allocateFrom(JAVA_LONG, 0, 0, vector, 1, control.address(), controlBytes, 0);
      Libc.SENDMSG.call(descriptor, header.address(), MSG_NOSIGNAL);
    }
  }

  /** Wakes the thread that is blocked on the socket, which then closes it. */
  public synchronized void shutDown() {
    if (!closed) {
      Libc.SHUTDOWN.attempt(descriptor, SHUT_RDWR);
    }
  }

  @Override
  public synchronized void close() {
    if (!closed) {
      closed = true;
      Libc.CLOSE.call(descriptor);
    }
  }
}
