package io.torchstore.transport.local;

import static java.util.concurrent.TimeUnit.NANOSECONDS;

import com.google.protobuf.ByteString;
import io.torchstore.protocol.StoreException;
import io.torchstore.protocol.access.Credentials;
import io.torchstore.transport.linux.PacketSocket;
import io.torchstore.wire.ErrorCode;
import io.torchstore.wire.Hello;
import io.torchstore.wire.VolumeInfo;
import java.io.UncheckedIOException;
import java.time.Duration;
import java.util.Map;
import java.util.OptionalInt;
import java.util.concurrent.CompletableFuture;
import java.util.concurrent.ConcurrentHashMap;
import java.util.concurrent.ExecutionException;
import java.util.concurrent.TimeoutException;
import org.jspecify.annotations.Nullable;

/**
 * A client's end of a volume's Unix socket. The volume reuses what the client has leased once it
 * closes. A thread of its own reads it, so that no caller waits longer than it chooses.
 */
public final class VolumeSocket implements AutoCloseable {
  private static final long SEND_SECONDS = 5;

  private final VolumeInfo volume;
  private final CompletableFuture<String> greeting = new CompletableFuture<>();
  private final Map<ByteString, CompletableFuture<Integer>> asked = new ConcurrentHashMap<>();
  private @Nullable PacketSocket socket;
  private volatile @Nullable RecallPage recalls;
  private boolean closed;

  public VolumeSocket(VolumeInfo volume) {
    this.volume = volume;
  }

  /** Returns at once. {@code ended} runs if the volume has welcomed it and either end closes. */
  public void open(String clientId, Credentials credentials, Runnable ended) {
    if (!credentials.areFor(volume.getSocketPath())) {
      greeting.complete(outOfReach("it is not that of the service at " + volume.getAddress()));
      return;
    }
    try {
      Hello session =
          Hello.newBuilder()
              .setClientId(clientId)
              .setToken(credentials.token())
              .setHeedsRecalls(true)
              .build();
      PacketSocket first = connect();
      Thread.ofPlatform()
          .daemon()
          .name("torchstore-socket")
          .start(() -> attend(first, session, ended));
    } catch (UncheckedIOException | StoreException unreachable) {
      greeting.complete(outOfReach(String.valueOf(unreachable.getMessage())));
    }
  }

  private synchronized PacketSocket connect() {
    if (closed) {
      throw stopped();
    }
    socket = PacketSocket.connect(volume.getSocketPath(), SEND_SECONDS);
    return socket;
  }

  private void attend(PacketSocket first, Hello hello, Runnable ended) {
    // Another container's volume may have this path here, and must be told neither the token nor
    // the client's id: it would drop the client's puts when this socket closed.
    try (first) {
      var _ = greet(first, Hello.newBuilder().setForCalls(true).build());
      first.shutDown();
      try (PacketSocket session = connect();
          RecallPage page = greet(session, hello)) {
        recalls = page;
        greeting.complete("");
        receiveDescriptors(session);
        close();
      }
      ended.run();
    } catch (UncheckedIOException | StoreException refused) {
      greeting.complete(outOfReach(String.valueOf(refused.getMessage())));
    }
  }

  /** Null from a volume that never ends a local lease. */
  private @Nullable RecallPage greet(PacketSocket to, Hello hello) {
    to.send(hello.toByteArray());
    OptionalInt page =
        to.receiveWithDescriptor()
            .filter(answer -> answer.packet().equals(volume.getRef().toByteString()))
            .orElseThrow(() ->
                new StoreException(ErrorCode.UNAVAILABLE, "that volume does not answer there"))
            .descriptor();
    return page.isPresent() ? new RecallPage(page.getAsInt()) : null;
  }

  /** Whether the lease was ended, and its memory may have been reused. */
  public boolean isTaken(long lease) {
    RecallPage page = recalls;
    return page != null && page.isTaken(lease);
  }

  private void receiveDescriptors(PacketSocket session) {
    for (var next = session.receiveWithDescriptor();
        next.isPresent();
        next = session.receiveWithDescriptor()) {
      OptionalInt descriptor = next.get().descriptor();
      CompletableFuture<Integer> answer = asked.get(next.get().packet());
      if (answer != null) {
        answer.complete(descriptor.orElse(-1));
      }
    }
  }

  private String outOfReach(String cause) {
    return "the socket of volume %s, %s, is out of reach (%s)"
        .formatted(volume.getRef().getId(), volume.getSocketPath(), cause);
  }

  /** Why this process is not local to the volume, or nothing if it is. Throws UNAVAILABLE. */
  public String whyNotLocal(Duration patience) {
    return await(greeting, patience);
  }

  /**
   * Trades an arena's handle for its descriptor, one thread at a time. If the answer is late, the
   * next call for that handle takes it.
   */
  public int descriptorFor(ByteString handle, Duration patience) {
    var fresh = new CompletableFuture<Integer>();
    CompletableFuture<Integer> earlier = asked.putIfAbsent(handle, fresh);
    if (earlier == null) {
      send(handle);
    }
    int descriptor = await(earlier == null ? fresh : earlier, patience);
    asked.remove(handle);
    if (descriptor < 0) {
      throw new StoreException(
          ErrorCode.TRANSPORT_UNAVAILABLE, "this process may open no more files");
    }
    return descriptor;
  }

  private synchronized void send(ByteString handle) {
    try {
      if (closed || socket == null) {
        throw stopped();
      }
      socket.send(handle.toByteArray());
    } catch (UncheckedIOException | StoreException hungUp) {
      asked.remove(handle);
      throw stopped();
    }
  }

  private <T> T await(CompletableFuture<T> answer, Duration patience) {
    try {
      return answer.get(patience.toNanos(), NANOSECONDS);
    } catch (ExecutionException hungUp) {
      throw stopped();
    } catch (TimeoutException | InterruptedException unanswered) {
      if (unanswered instanceof InterruptedException) {
        Thread.currentThread().interrupt();
      }
      throw new StoreException(
          ErrorCode.UNAVAILABLE,
          "volume %s does not answer on its socket".formatted(volume.getRef().getId()));
    }
  }

  private StoreException stopped() {
    return new StoreException(
        ErrorCode.UNAVAILABLE, "volume %s has stopped".formatted(volume.getRef().getId()));
  }

  @Override
  public synchronized void close() {
    closed = true;
    asked.values().forEach(answer -> answer.completeExceptionally(stopped()));
    if (socket != null) {
      socket.shutDown();
    }
  }
}
