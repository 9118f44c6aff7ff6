package io.torchstore.transport.remote;

import com.google.protobuf.Message;
import io.grpc.CallOptions;
import io.grpc.Context;
import io.grpc.Grpc;
import io.grpc.InsecureChannelCredentials;
import io.grpc.ManagedChannel;
import io.grpc.ManagedChannelBuilder;
import io.grpc.Metadata;
import io.grpc.MethodDescriptor;
import io.grpc.StatusRuntimeException;
import io.grpc.stub.ClientCalls;
import io.grpc.stub.MetadataUtils;
import io.torchstore.protocol.Rpc;
import java.time.Duration;

/** Calls over a gRPC channel of their own. */
public final class GrpcCalls implements Calls {
  private static final int REPLY_BYTES = 256 << 20;

  private final ManagedChannel channel;

  /** {@code token} may be empty. */
  public GrpcCalls(String address, String token) {
    channel = channelTo(address, token).build();
  }

  /** A channel to {@code host:port} that shows the token, if there is one, and uses no proxy. */
  public static ManagedChannelBuilder<?> channelTo(String address, String token) {
    var headers = new Metadata();
    if (!token.isEmpty()) {
      headers.put(Rpc.AUTHORIZATION, "Bearer " + token);
    }
    // A URI has no brackets in its path.
    String target = "dns:///" + address.replace("%", "%25").replace("[", "%5B").replace("]", "%5D");
    return Grpc.newChannelBuilder(target, InsecureChannelCredentials.create())
        .proxyDetector(_ -> null)
        .maxInboundMessageSize(REPLY_BYTES)
        .intercept(MetadataUtils.newAttachHeadersInterceptor(headers));
  }

  /** For streams. */
  public ManagedChannel channel() {
    return channel;
  }

  @Override
  public <Q extends Message, R extends Message> R ask(
      MethodDescriptor<Q, R> method, Q request, Duration timeout) {
    // The call that a volume is answering may end first, and must not cancel this one.
    Context caller = Context.ROOT.attach();
    try {
      return ClientCalls.blockingUnaryCall(
          channel, method, CallOptions.DEFAULT.withDeadlineAfter(timeout), request);
    } catch (StatusRuntimeException failure) {
      // gRPC would otherwise wait up to two minutes before it next tries to connect.
      channel.resetConnectBackoff();
      throw Rpc.fromStatus(failure);
    } finally {
      Context.ROOT.detach(caller);
    }
  }

  @Override
  public void close() {
    channel.shutdownNow();
  }
}
