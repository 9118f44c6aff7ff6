package io.torchstore.volume.membership;

import static java.util.concurrent.TimeUnit.SECONDS;

import io.grpc.CallOptions;
import io.grpc.Channel;
import io.grpc.ClientCall;
import io.grpc.ManagedChannel;
import io.grpc.MethodDescriptor;
import io.torchstore.protocol.access.Credentials;
import java.util.List;
import java.util.concurrent.atomic.AtomicInteger;

/** A channel to the controller, by whichever of its addresses is being tried. */
public final class Controllers extends Channel implements AutoCloseable {
  /** The least that gRPC allows. With the wait below, silence is noticed within 15 s. */
  private static final long PING_SECONDS = 10;

  private static final long PING_ANSWER_SECONDS = 5;

  private final List<ManagedChannel> channels;
  private final AtomicInteger current = new AtomicInteger();

  public Controllers(List<ManagedChannel> channels) {
    this.channels = channels;
  }

  public static Controllers at(List<String> addresses, Credentials credentials) {
    return new Controllers(
        addresses.stream()
            .map(address ->
                credentials
                    .channelTo(address)
                    .keepAliveTime(PING_SECONDS, SECONDS)
                    .keepAliveTimeout(PING_ANSWER_SECONDS, SECONDS)
                    .build())
            .toList());
  }

  /** Turns to the next address, and connects now rather than after gRPC's back-off. */
  void tryNext() {
    channels
        .get(current.updateAndGet(index -> (index + 1) % channels.size()))
        .resetConnectBackoff();
  }

  @Override
  public <Q, R> ClientCall<Q, R> newCall(MethodDescriptor<Q, R> method, CallOptions options) {
    return channels.get(current.get()).newCall(method, options);
  }

  @Override
  public String authority() {
    return channels.get(current.get()).authority();
  }

  @Override
  public void close() {
    channels.forEach(ManagedChannel::shutdownNow);
  }
}
