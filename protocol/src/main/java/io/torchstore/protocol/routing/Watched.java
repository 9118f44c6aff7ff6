package io.torchstore.protocol.routing;

import io.grpc.CallOptions;
import io.grpc.Channel;
import io.grpc.ClientCall;
import io.grpc.Context;
import io.grpc.ForwardingClientCall.SimpleForwardingClientCall;
import io.grpc.ForwardingClientCallListener.SimpleForwardingClientCallListener;
import io.grpc.ManagedChannel;
import io.grpc.Metadata;
import io.grpc.MethodDescriptor;
import io.grpc.Status;
import io.grpc.StatusRuntimeException;
import io.torchstore.protocol.Rpc;
import io.torchstore.wire.ControllerGrpc;
import io.torchstore.wire.Done;
import java.time.Duration;
import java.util.HashSet;
import java.util.List;
import java.util.Set;
import java.util.concurrent.atomic.AtomicInteger;
import java.util.concurrent.locks.LockSupport;

/**
 * A channel whose calls may take any time while their peer answers pings, and fail as UNAVAILABLE
 * once it does not. gRPC's keepalive would miss a peer that froze before the handshake.
 */
public class Watched extends Channel {
  /** For a peer that has no stand-in: 18 s. A pause of this process costs only one. */
  public static final int PATIENT_MISSES = 9;

  private static final Duration PING = Duration.ofSeconds(1);
  private static final Duration PING_ANSWER = Duration.ofSeconds(2);

  final ManagedChannel channel;
  private final int mostMisses;
  private final AtomicInteger misses = new AtomicInteger();
  private final Set<Context.CancellableContext> waiting = new HashSet<>();
  private boolean watched;

  /** The peer is given up after {@code mostMisses} pings in a row, or never if that is 0. */
  public Watched(ManagedChannel channel, int mostMisses) {
    this.channel = channel;
    this.mostMisses = mostMisses;
  }

  /** Runs before a call's listener hears of its end. */
  void ended(StatusRuntimeException outcome) {}

  /** Runs before the calls of a silent peer are failed. */
  void fellSilent() {}

  @Override
  public String authority() {
    return channel.authority();
  }

  @Override
  public <Q, R> ClientCall<Q, R> newCall(MethodDescriptor<Q, R> method, CallOptions options) {
    Context.CancellableContext scope = Rpc.scope();
    Context outer = scope.attach();
    ClientCall<Q, R> call = channel.newCall(method, options);
    scope.detach(outer);
    return new SimpleForwardingClientCall<>(call) {
      @Override
      public void start(Listener<R> listener, Metadata headers) {
        begin(scope);
        super.start(
            new SimpleForwardingClientCallListener<>(listener) {
              @Override
              public void onClose(Status status, Metadata trailers) {
                end(scope, status, trailers);
                super.onClose(status, trailers);
              }
            },
            headers);
      }
    };
  }

  private synchronized void begin(Context.CancellableContext call) {
    waiting.add(call);
    if (!watched && mostMisses > 0) {
      watched = true;
      Thread.ofVirtual().name("peer-watch").start(this::watch);
    }
  }

  private void end(Context.CancellableContext call, Status status, Metadata trailers) {
    synchronized (this) {
      waiting.remove(call);
    }
    call.close();
    if (status.isOk()) {
      misses.set(0);
    } else {
      ended(status.asRuntimeException(trailers));
    }
  }

  private void watch() {
    while (true) {
      if (misses.get() == 0) {
        LockSupport.parkNanos(PING.toNanos());
      }
      synchronized (this) {
        watched = !waiting.isEmpty();
        if (!watched) {
          return;
        }
      }
      if (!isSilent()) {
        misses.set(0);
      } else if (misses.incrementAndGet() >= mostMisses) {
        fellSilent();
        channel.enterIdle();
        Status silent = Status.UNAVAILABLE.withDescription(channel.authority() + " is silent");
        calls().forEach(call -> call.cancel(silent.asException()));
      }
    }
  }

  private synchronized List<Context.CancellableContext> calls() {
    return List.copyOf(waiting);
  }

  /** Any answer will do, also that a volume has no such call. */
  private boolean isSilent() {
    try {
      var _ =
          ControllerGrpc.newBlockingStub(channel)
              .withDeadlineAfter(PING_ANSWER)
              .ping(Done.getDefaultInstance());
      return false;
    } catch (StatusRuntimeException failure) {
      return failure.getStatus().getCode() == Status.Code.DEADLINE_EXCEEDED;
    }
  }
}
