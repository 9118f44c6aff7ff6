package io.torchstore.volume.local;

import static java.util.concurrent.TimeUnit.MILLISECONDS;

import com.google.protobuf.ByteString;
import io.grpc.CallOptions;
import io.grpc.Channel;
import io.grpc.MethodDescriptor;
import io.grpc.Status;
import io.grpc.StatusRuntimeException;
import io.grpc.stub.ClientCalls;
import io.torchstore.protocol.Rpc;
import io.torchstore.protocol.access.Credentials;
import io.torchstore.transport.linux.PacketSocket;
import io.torchstore.wire.ControllerGrpc;
import io.torchstore.wire.LocalCall;
import io.torchstore.wire.LocalReply;
import io.torchstore.wire.VolumeGrpc;
import java.io.IOException;
import java.io.InputStream;
import java.io.UncheckedIOException;

/**
 * Makes unary gRPC calls for local clients. From Python, a packet on the Unix socket costs a fifth
 * of a gRPC call, and a sync has four calls in a row. Each shows the client's token, and is checked
 * where it arrives.
 */
public final class Relay {
  static final MethodDescriptor.Marshaller<ByteString> BYTES =
      new MethodDescriptor.Marshaller<>() {
        @Override
        public InputStream stream(ByteString message) {
          return message.newInput();
        }

        @Override
        public ByteString parse(InputStream message) {
          try {
            return ByteString.readFrom(message);
          } catch (IOException failure) {
            throw new UncheckedIOException(failure);
          }
        }
      };

  private final Channel toController;
  private final Channel toVolumes;

  public Relay(Channel toController, Channel toVolumes) {
    this.toController = toController;
    this.toVolumes = toVolumes;
  }

  LocalReply answer(LocalCall call) {
    var method =
        MethodDescriptor.newBuilder(BYTES, BYTES)
            .setType(MethodDescriptor.MethodType.UNARY)
            .setFullMethodName(call.getMethod())
            .build();
    var options =
        CallOptions.DEFAULT
            .withDeadlineAfter(call.getTimeoutMillis(), MILLISECONDS)
            .withOption(Credentials.ON_BEHALF_OF, call.getToken());
    LocalReply whole;
    try {
      whole = LocalReply.newBuilder().setReply(ask(method, options, call.getRequest())).build();
    } catch (StatusRuntimeException error) {
      whole = Rpc.toReply(error);
    }
    return whole.getSerializedSize() <= PacketSocket.PACKET_BYTES
        ? whole
        : LocalReply.newBuilder().setTooLarge(true).build();
  }

  /** The second attempt goes to another controller. The client would wait for the same one anew. */
  private ByteString ask(
      MethodDescriptor<ByteString, ByteString> method, CallOptions options, ByteString request) {
    try {
      return ClientCalls.blockingUnaryCall(channelFor(method), method, options, request);
    } catch (StatusRuntimeException error) {
      if (!Rpc.wasUnanswered(error)) {
        throw error;
      }
      return ClientCalls.blockingUnaryCall(channelFor(method), method, options, request);
    }
  }

  private Channel channelFor(MethodDescriptor<?, ?> method) {
    return switch (String.valueOf(method.getServiceName())) {
      case ControllerGrpc.SERVICE_NAME -> toController;
      case VolumeGrpc.SERVICE_NAME -> toVolumes;
      default -> throw Status.UNIMPLEMENTED.withDescription("no such service").asRuntimeException();
    };
  }
}
