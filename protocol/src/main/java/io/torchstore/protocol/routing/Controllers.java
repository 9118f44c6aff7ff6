package io.torchstore.protocol.routing;

import static java.util.Objects.requireNonNull;
import static java.util.concurrent.TimeUnit.SECONDS;

import io.grpc.CallOptions;
import io.grpc.Channel;
import io.grpc.ClientCall;
import io.grpc.ClientInterceptors;
import io.grpc.Context;
import io.grpc.ManagedChannel;
import io.grpc.ManagedChannelBuilder;
import io.grpc.Metadata;
import io.grpc.MethodDescriptor;
import io.grpc.StatusRuntimeException;
import io.grpc.stub.ClientCalls;
import io.grpc.stub.MetadataUtils;
import io.torchstore.protocol.Rpc;
import io.torchstore.protocol.access.Credentials;
import java.time.Duration;
import java.util.List;
import java.util.concurrent.atomic.AtomicInteger;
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

  /** Longer than an election, during which the others would send a caller round to it again. */
  private static final Duration SHUN = Duration.ofSeconds(5);

  private final List<Member> members;
  private final AtomicInteger current = new AtomicInteger();

  public Controllers(List<ManagedChannel> channels) {
    this(channels, 0);
  }

  /** Where there is another member to turn to, a silent one is given up within 3 s. */
  private Controllers(List<ManagedChannel> channels, int missesIfAlone) {
    int mostMisses = channels.size() > 1 ? 1 : missesIfAlone;
    members =
        IntStream.range(0, channels.size())
            .mapToObj(place -> new Member(place, channels.get(place), mostMisses))
            .toList();
  }

  /** For a client, which may leave its calls open while it is paused. */
  public static Controllers at(List<String> addresses, Credentials credentials) {
    return new Controllers(
        addresses.stream().map(each -> credentials.channelTo(each).build()).toList(),
        Watched.PATIENT_MISSES);
  }

  /** For a service. */
  public static Controllers lastingAt(List<String> addresses, Credentials credentials) {
    return new Controllers(
        addresses.stream().map(each -> lasting(credentials.channelTo(each)).build()).toList(),
        Watched.PATIENT_MISSES);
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
    return members.size();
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
    return members.get(current.get()).newCall(method, options);
  }

  /** The next that has not been silent of late, which may be the same; or else simply the next. */
  private int after(int place) {
    return IntStream.rangeClosed(place + 1, place + size())
        .map(each -> each % size())
        .filter(each -> System.nanoTime() - members.get(each).shunnedUntilNanos >= 0)
        .findFirst()
        .orElse((place + 1) % size());
  }

  @Override
  public String authority() {
    return members.get(current.get()).channel.authority();
  }

  @Override
  public void close() {
    members.forEach(member -> member.channel.shutdownNow());
  }

  /** One member. */
  private final class Member extends Watched {
    volatile long shunnedUntilNanos = System.nanoTime();
    private final int place;

    Member(int place, ManagedChannel channel, int mostMisses) {
      super(channel, mostMisses);
      this.place = place;
    }

    @Override
    void ended(StatusRuntimeException outcome) {
      if (Rpc.wasUnanswered(outcome)
          || requireNonNull(outcome.getTrailers()).containsKey(TRY_ANOTHER)) {
        // gRPC would otherwise wait up to two minutes before it next tries to connect.
        channel.resetConnectBackoff();
        current.compareAndSet(place, after(place));
      }
    }

    @Override
    void fellSilent() {
      shunnedUntilNanos = System.nanoTime() + SHUN.toNanos();
    }
  }
}
