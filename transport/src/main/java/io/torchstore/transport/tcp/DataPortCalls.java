package io.torchstore.transport.tcp;

import com.google.protobuf.ByteString;
import com.google.protobuf.Message;
import io.grpc.MethodDescriptor;
import io.grpc.StatusRuntimeException;
import io.torchstore.protocol.Rpc;
import io.torchstore.protocol.access.Credentials;
import io.torchstore.transport.remote.Calls;
import io.torchstore.wire.DataRequest;
import io.torchstore.wire.ErrorCode;
import io.torchstore.wire.LocalCall;
import java.time.Duration;

/** Calls to a writer that offers its own tensors, and has a data port but no gRPC server. */
public final class DataPortCalls implements Calls {
  private final Connections connections;

  /** {@code handle} is as in VolumeInfo.offer. */
  public DataPortCalls(ByteString handle) {
    connections = new Connections(handle, Credentials.NONE, ErrorCode.UNAVAILABLE);
  }

  @Override
  public <Q extends Message, R extends Message> R ask(
      MethodDescriptor<Q, R> method, Q request, Duration timeout) {
    var call =
        LocalCall.newBuilder()
            .setMethod(method.getFullMethodName())
            .setRequest(request.toByteString())
            .setTimeoutMillis(timeout.toMillis());
    long startNanos = System.nanoTime();
    ByteString reply =
        connections.exchange(
            timeout,
            connection -> {
              connection.allowInAll(timeout.minusNanos(System.nanoTime() - startNanos));
              connection.send(DataRequest.newBuilder().setCall(call).build());
              return Connections.reply(connection);
            });
    try {
      return method.parseResponse(reply.newInput());
    } catch (StatusRuntimeException junk) {
      throw Rpc.fromStatus(junk);
    }
  }

  @Override
  public void close() {
    connections.detach();
  }
}
