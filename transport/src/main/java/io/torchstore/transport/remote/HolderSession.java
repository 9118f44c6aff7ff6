package io.torchstore.transport.remote;

import static io.torchstore.wire.VolumeGrpc.getAttachMethod;
import static io.torchstore.wire.VolumeGrpc.getReleaseMethod;
import static io.torchstore.wire.VolumeGrpc.getRenewMethod;

import com.google.protobuf.ByteString;
import com.google.protobuf.Message;
import io.grpc.MethodDescriptor;
import io.torchstore.protocol.StoreException;
import io.torchstore.protocol.access.Credentials;
import io.torchstore.transport.linux.ThisProcess;
import io.torchstore.wire.AttachRequest;
import io.torchstore.wire.Caller;
import io.torchstore.wire.LeaseRef;
import io.torchstore.wire.VolumeInfo;
import java.time.Duration;
import java.util.HashMap;
import java.util.Map;
import java.util.Set;
import java.util.concurrent.ConcurrentHashMap;
import java.util.concurrent.atomic.AtomicLong;
import java.util.function.Function;

/** This process's session with one holder. Owns its leases, and what transports have attached. */
public final class HolderSession implements AutoCloseable {
  private static final Duration RENEW = Duration.ofSeconds(10);
  private static final int ALL_ARENAS = -1;

  private record Attachment(String transport, int arena, Object key) {}

  private final VolumeInfo info;
  private final Caller caller;
  private final Calls calls;
  private final Tally tally;
  private final Setbacks setbacks = new Setbacks();
  private final AtomicLong leaseIds = new AtomicLong();
  private final Set<Long> leases = ConcurrentHashMap.newKeySet();
  private final Map<Attachment, Object> attached = new HashMap<>();
  private final Thread renewer = Thread.ofVirtual().name("lease-renewer").unstarted(this::renew);

  /** {@code local} says that this client holds the volume's Unix socket. */
  public HolderSession(VolumeInfo info, String clientId, boolean local, Calls calls) {
    this(info, clientId, local, calls, Tally.NONE);
  }

  public HolderSession(VolumeInfo info, String clientId, boolean local, Calls calls, Tally tally) {
    this.info = info;
    this.calls = calls;
    this.tally = tally;
    caller =
        Caller.newBuilder()
            .setVolume(info.getRef())
            .setClientId(clientId)
            .setLocal(local)
            .setProcess(ThisProcess.name())
            .build();
    renewer.start();
  }

  public Tally tally() {
    return tally;
  }

  public Setbacks setbacks() {
    return setbacks;
  }

  public VolumeInfo info() {
    return info;
  }

  public Credentials credentials() {
    return calls.credentials();
  }

  public <Q extends Message, R extends Message> R ask(
      MethodDescriptor<Q, R> method, Q request, Duration timeout) {
    return calls.ask(method, request, timeout);
  }

  /** Names a lease, which is kept alive until {@link #release} or {@link #endedByVolume}. */
  public LeaseRef newLease() {
    long id = leaseIds.incrementAndGet();
    leases.add(id);
    return LeaseRef.newBuilder().setCaller(caller).setId(id).build();
  }

  public void endedByVolume(LeaseRef lease) {
    leases.remove(lease.getId());
  }

  /** Returns at once. Without an answer, the lease ends with the session. */
  public void release(LeaseRef lease) {
    if (leases.remove(lease.getId())) {
      Thread.startVirtualThread(() -> tell(getReleaseMethod(), lease));
    }
  }

  /**
   * What a transport made of an arena's handle. {@code key} tells apart what it makes of one, as
   * for each device. It is kept until the session closes, and then closed if it can be.
   */
  public <T> T attached(
      String transport,
      int arena,
      Object key,
      Class<T> type,
      Function<ByteString, T> make,
      Duration timeout) {
    return attached(new Attachment(transport, arena, key), arena, type, make, timeout);
  }

  private <T> T attached(
      Attachment name, int arena, Class<T> type, Function<ByteString, T> make, Duration timeout) {
    synchronized (attached) {
      tally.lookedUp(name.transport, attached.containsKey(name));
      if (attached.containsKey(name)) {
        return type.cast(attached.get(name));
      }
    }
    var request = AttachRequest.newBuilder().setCaller(caller).setArena(arena);
    ByteString handle =
        ask(getAttachMethod(), request.setTransport(name.transport).build(), timeout).getData();
    synchronized (attached) {
      return type.cast(attached.computeIfAbsent(name, _ -> make.apply(handle)));
    }
  }

  /** As {@link #attached}, for a transport whose handle is alike for every arena of a holder. */
  public <T> T attachedForAllArenas(
      String transport,
      int anyArena,
      Class<T> type,
      Function<ByteString, T> make,
      Duration timeout) {
    return attached(new Attachment(transport, ALL_ARENAS, type), anyArena, type, make, timeout);
  }

  private void renew() {
    try {
      while (true) {
        Thread.sleep(RENEW);
        if (!leases.isEmpty()) {
          tell(getRenewMethod(), caller);
        }
      }
    } catch (InterruptedException closed) {
      Thread.currentThread().interrupt();
    }
  }

  private <Q extends Message> void tell(MethodDescriptor<Q, ? extends Message> method, Q request) {
    try {
      ask(method, request, RENEW);
    } catch (StoreException _) {
      // The next use of the lease reports what became of it.
    }
  }

  /** No copy may be using what is attached. */
  @Override
  public void close() {
    renewer.interrupt();
    calls.close();
    synchronized (attached) {
      for (Object each : attached.values()) {
        if (each instanceof Detachable detachable) {
          detachable.detach();
        }
      }
      attached.clear();
    }
  }

  /** An attachment that holds more than heap. */
  public interface Detachable {
    void detach();
  }
}
