package io.torchstore.transport.remote;

import com.google.protobuf.Message;
import io.grpc.CallOptions;
import io.grpc.Context;
import io.grpc.ManagedChannel;
import io.grpc.MethodDescriptor;
import io.grpc.StatusRuntimeException;
import io.grpc.stub.ClientCalls;
import io.torchstore.protocol.Rpc;
import io.torchstore.protocol.access.Credentials;
import io.torchstore.protocol.routing.Watched;
import java.time.Duration;

/** Calls over a gRPC channel of their own. */
public final class GrpcCalls implements Calls {
  private final ManagedChannel channel;
  private final Watched watched;
  private final Credentials credentials;

  public GrpcCalls(String address, Credentials credentials) {
    this.credentials = credentials.at(address);
    channel = this.credentials.channelTo(address).build();
    watched = new Watched(channel, Watched.PATIENT_MISSES);
  }

  @Override
  public Credentials credentials() {
    return credentials;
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
          watched, method, CallOptions.DEFAULT.withDeadlineAfter(timeout), request);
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
