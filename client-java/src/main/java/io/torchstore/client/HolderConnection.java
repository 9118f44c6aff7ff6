package io.torchstore.client;

import static io.torchstore.wire.VolumeGrpc.getReleaseMethod;
import static io.torchstore.wire.VolumeGrpc.getReportMethod;

import com.google.protobuf.Message;
import io.grpc.MethodDescriptor;
import io.torchstore.protocol.StoreException;
import io.torchstore.protocol.access.Credentials;
import io.torchstore.transport.local.VolumeSocket;
import io.torchstore.transport.remote.Calls;
import io.torchstore.transport.remote.GrpcCalls;
import io.torchstore.transport.remote.HolderSession;
import io.torchstore.transport.remote.Leased;
import io.torchstore.transport.remote.Setbacks;
import io.torchstore.transport.tcp.DataPortCalls;
import io.torchstore.wire.ErrorCode;
import io.torchstore.wire.Grant;
import io.torchstore.wire.LeaseRef;
import io.torchstore.wire.VolumeInfo;
import java.time.Duration;
import java.util.Map;
import java.util.Set;
import java.util.concurrent.ConcurrentHashMap;
import org.jspecify.annotations.Nullable;

/**
 * What a client has with one holder: its Unix socket if that can be reached, and a session from the
 * first lease on. Neither closes, and nothing is unmapped, while a lease is open.
 */
final class HolderConnection {
  private static final Duration RELEASE = Duration.ofSeconds(60);

  private final VolumeInfo info;
  private final String clientId;
  private final Credentials credentials;
  private final Workers workers;
  private final Reports reports;
  private final VolumeSocket socket;
  private final long openedNanos = System.nanoTime();
  private final Users leases = new Users(this::free);
  private @Nullable HolderSession session;
  private volatile Reports.Account account;

  HolderConnection(
      VolumeInfo info, String clientId, Credentials credentials, Workers workers, Reports reports) {
    this.info = info;
    this.clientId = clientId;
    this.credentials = credentials.at(info.getAddress());
    this.workers = workers;
    this.reports = reports;
    account = reports.controller;
    socket = new VolumeSocket(info);
    if (!isOffer()) {
      socket.open(clientId, this.credentials, this::retire);
    }
  }

  VolumeInfo info() {
    return info;
  }

  String id() {
    return info.getRef().getId();
  }

  VolumeSocket socket() {
    return socket;
  }

  /** Where the copies under its leases are reported. */
  Reports.Account account() {
    return account;
  }

  boolean isOffer() {
    return !info.getOffer().isEmpty();
  }

  /** A volume that is slow to answer on its socket is waited for once, and then passed over. */
  boolean isLocal(Call call) {
    try {
      Duration left = Call.BRIEF_PATIENCE.minusNanos(System.nanoTime() - openedNanos);
      return !isOffer() && socket.whyNotLocal(call.atMost(left)).isEmpty();
    } catch (StoreException silent) {
      return false;
    }
  }

  /** Names a new lease, which must be closed. {@code patience} is for this holder's silence. */
  Lease lease(Duration patience, Call call) {
    boolean local;
    try {
      local = !isOffer() && socket.whyNotLocal(call.atMostLeftOf(patience)).isEmpty();
    } catch (StoreException silent) {
      call.noteSilence(patience);
      throw silent;
    }
    if (!leases.enter()) {
      throw new StoreException(ErrorCode.UNAVAILABLE, "volume %s has stopped".formatted(id()));
    }
    try {
      return new Lease(session(local), patience, call);
    } catch (RuntimeException unusable) {
      leases.leave();
      throw unusable;
    }
  }

  private synchronized HolderSession session(boolean local) {
    if (session == null) {
      Calls calls =
          isOffer()
              ? new DataPortCalls(info.getOffer())
              : new GrpcCalls(info.getAddress(), credentials);
      if (local) {
        account =
            reports.accountWith((report, timeout) -> calls.ask(getReportMethod(), report, timeout));
      }
      session = new HolderSession(info, clientId, local, calls, account);
    }
    return session;
  }

  /** Why a GPU of this process could not map the volume's memory on that one lately, or nothing. */
  synchronized String whyUnmapped(String gpu) {
    return session == null ? "" : session.setbacks().cause(new Setbacks.Mapping(gpu));
  }

  void retire() {
    leases.retire();
  }

  boolean isRetired() {
    return leases.isRetired();
  }

  private synchronized void free() {
    if (session != null) {
      session.close();
    }
    socket.close();
  }

  /** One call's hold on the holder's memory. */
  final class Lease implements AutoCloseable {
    final LeaseRef ref;
    final Duration patience;

    /** The routes that have failed, by piece, so that a streamed call tries each only once. */
    final Set<Map.Entry<Long, String>> failedRoutes = ConcurrentHashMap.newKeySet();

    private final HolderSession held;
    private final Call call;
    private boolean ended;

    private Lease(HolderSession held, Duration patience, Call call) {
      this.held = held;
      this.patience = patience;
      this.call = call;
      ref = held.newLease();
    }

    HolderConnection link() {
      return HolderConnection.this;
    }

    Leased of(Grant grant) {
      return new Leased(held, ref, grant, call.atMost(patience));
    }

    /** A holder that has a stand-in is not waited for when it refuses connections. */
    <Q extends Message, R extends Message> R ask(MethodDescriptor<Q, R> method, Q request) {
      boolean isOnly = patience.compareTo(Call.BRIEF_PATIENCE) > 0 && !isRetired();
      return persist(method, request, patience, isOnly ? Call.RECONNECT : Duration.ZERO);
    }

    /** For a request whose work grows with the piece. */
    <Q extends Message, R extends Message> R askUntilDeadline(
        MethodDescriptor<Q, R> method, Q request) {
      return persist(method, request, Call.LONGEST, Call.RECONNECT);
    }

    private <Q extends Message, R extends Message> R persist(
        MethodDescriptor<Q, R> method, Q request, Duration silence, Duration reconnect) {
      return call.persist(
          "volume " + id(), silence, reconnect, timeout -> held.ask(method, request, timeout));
    }

    /** Follows each read. A local volume takes no part in it, and so cannot refuse it. */
    void checkHeld() {
      if (socket.isTaken(ref.getId())) {
        throw new StoreException(
            ErrorCode.VERSION_EVICTED,
            "its lease on volume %s was ended, by an admin or with its token".formatted(id()));
      }
    }

    void endedByVolume() {
      ended = true;
    }

    /** Returns at once. No copy may be using the lease. */
    @Override
    public void close() {
      held.endedByVolume(ref);
      if (ended || isRetired()) {
        leases.leave();
        return;
      }
      workers.later(() -> {
        try {
          held.ask(getReleaseMethod(), ref, RELEASE);
        } catch (StoreException _) {
          // The lease ends with the session.
        } finally {
          leases.leave();
        }
      });
    }
  }
}
