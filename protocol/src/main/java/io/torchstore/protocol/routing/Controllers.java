package io.torchstore.protocol.routing;

import static java.util.Objects.requireNonNull;
import static java.util.concurrent.TimeUnit.SECONDS;

import io.grpc.CallOptions;
import io.grpc.Channel;
import io.grpc.ClientCall;
import io.grpc.ClientInterceptors;
import io.grpc.Context;
import io.grpc.ForwardingClientCall.SimpleForwardingClientCall;
import io.grpc.ForwardingClientCallListener.SimpleForwardingClientCallListener;
import io.grpc.ManagedChannel;
import io.grpc.ManagedChannelBuilder;
import io.grpc.Metadata;
import io.grpc.MethodDescriptor;
import io.grpc.Status;
import io.grpc.StatusRuntimeException;
import io.grpc.stub.ClientCalls;
import io.grpc.stub.MetadataUtils;
import io.torchstore.protocol.Rpc;
import io.torchstore.protocol.access.Credentials;
import io.torchstore.wire.ControllerGrpc;
import io.torchstore.wire.Done;
import java.time.Duration;
import java.util.HashSet;
import java.util.List;
import java.util.Set;
import java.util.concurrent.atomic.AtomicInteger;
import java.util.concurrent.locks.LockSupport;
import java.util.stream.IntStream;

/**
 * A channel to a store's controller, by one of its addresses at a time. It turns to the next when a
 * member cannot be reached, falls silent or has no leader. The caller makes the call again.
 */
public final class Controllers extends Channel implements AutoCloseable {
  /** A header: the call is to be refused, and not passed on, by a member that does not lead. */
  public static final Metadata.Key<String> LEADER_ONLY =
      Metadata.Key.of("torchstore-leader-only", Metadata.ASCII_STRING_MARSHALLER);

  /** A trailer: another member may do better. */
  public static final Metadata.Key<String> TRY_ANOTHER =
      Metadata.Key.of("torchstore-try-another", Metadata.ASCII_STRING_MARSHALLER);

  /** The least that gRPC allows. With the wait below, silence is noticed within 15 s. */
  private static final long KEEPALIVE_SECONDS = 10;

  private static final long KEEPALIVE_ANSWER_SECONDS = 5;

  /** Where there is another member to turn to, these notice it within 3 s. */
  private static final Duration PING = Duration.ofSeconds(1);

  private static final Duration PING_ANSWER = Duration.ofSeconds(2);

  /** Longer than an election, during which the others would send a caller round to it again. */
  private static final Duration SHUN = Duration.ofSeconds(5);

  private final List<Link> links;
  private final AtomicInteger current = new AtomicInteger();

  public Controllers(List<ManagedChannel> channels) {
    links =
        IntStream.range(0, channels.size())
            .mapToObj(place -> new Link(place, channels.get(place)))
            .toList();
  }

  /** For a client, which may leave its calls open while it is paused. */
  public static Controllers at(List<String> addresses, Credentials credentials) {
    return new Controllers(
        addresses.stream().map(each -> credentials.channelTo(each).build()).toList());
  }

  /** For a service. */
  public static Controllers lastingAt(List<String> addresses, Credentials credentials) {
    return new Controllers(
        addresses.stream().map(each -> lasting(credentials.channelTo(each)).build()).toList());
  }

  /** Makes the channel drop a connection that has gone dead. */
  public static ManagedChannelBuilder<?> lasting(ManagedChannelBuilder<?> channel) {
    return channel
        .keepAliveTime(KEEPALIVE_SECONDS, SECONDS)
        .keepAliveTimeout(KEEPALIVE_ANSWER_SECONDS, SECONDS);
  }

  public static Channel onlyIfLeader(Channel channel) {
    var headers = new Metadata();
    headers.put(LEADER_ONLY, "1");
    return ClientInterceptors.intercept(
        channel, MetadataUtils.newAttachHeadersInterceptor(headers));
  }

  public int size() {
    return links.size();
  }

  /** One attempt, which nothing but its time-out cancels. A failure is thrown as by {@link Rpc}. */
  public <Q, R> R ask(MethodDescriptor<Q, R> method, Q request, Duration timeout) {
    Context caller = Context.ROOT.attach();
    try {
      return ClientCalls.blockingUnaryCall(
          this, method, CallOptions.DEFAULT.withDeadlineAfter(timeout), request);
    } catch (StatusRuntimeException failure) {
      throw Rpc.fromStatus(failure);
    } finally {
      Context.ROOT.detach(caller);
    }
  }

  @Override
  public <Q, R> ClientCall<Q, R> newCall(MethodDescriptor<Q, R> method, CallOptions options) {
    return links.get(current.get()).newCall(method, options);
  }

  /** The next that has not been silent of late, which may be the same; or else simply the next. */
  private int after(int place) {
    return IntStream.rangeClosed(place + 1, place + size())
        .map(each -> each % size())
        .filter(each -> System.nanoTime() - links.get(each).shunnedUntilNanos >= 0)
        .findFirst()
        .orElse((place + 1) % size());
  }

  @Override
  public String authority() {
    return links.get(current.get()).channel.authority();
  }

  @Override
  public void close() {
    links.forEach(link -> link.channel.shutdownNow());
  }

  /** One member, and the calls that are waiting for it. */
  private final class Link {
    final ManagedChannel channel;
    volatile long shunnedUntilNanos = System.nanoTime();
    private final int place;
    private final Set<Context.CancellableContext> waiting = new HashSet<>();
    private boolean watched;

    Link(int place, ManagedChannel channel) {
      this.place = place;
      this.channel = channel;
    }

    <Q, R> ClientCall<Q, R> newCall(MethodDescriptor<Q, R> method, CallOptions options) {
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
                  end(scope, status.asRuntimeException(trailers));
                  super.onClose(status, trailers);
                }
              },
              headers);
        }
      };
    }

    private synchronized void begin(Context.CancellableContext call) {
      waiting.add(call);
      if (!watched && size() > 1) {
        watched = true;
        Thread.ofVirtual().name("controller-watch").start(this::watch);
      }
    }

    private void end(Context.CancellableContext call, StatusRuntimeException outcome) {
      synchronized (this) {
        waiting.remove(call);
      }
      call.close();
      if (Rpc.wasUnanswered(outcome)
          || requireNonNull(outcome.getTrailers()).containsKey(TRY_ANOTHER)) {
        // gRPC would otherwise wait up to two minutes before it next tries to connect.
        channel.resetConnectBackoff();
        current.compareAndSet(place, after(place));
      }
    }

    private void watch() {
      while (true) {
        LockSupport.parkNanos(PING.toNanos());
        synchronized (this) {
          watched = !waiting.isEmpty();
          if (!watched) {
            return;
          }
        }
        if (isSilent()) {
          shunnedUntilNanos = System.nanoTime() + SHUN.toNanos();
          channel.enterIdle();
          Status silent = Status.UNAVAILABLE.withDescription(channel.authority() + " is silent");
          calls().forEach(call -> call.cancel(silent.asException()));
        }
      }
    }

    private synchronized List<Context.CancellableContext> calls() {
      return List.copyOf(waiting);
    }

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
}
