package io.torchstore.controller.rpc;

import static java.util.Objects.requireNonNull;

import io.grpc.CallOptions;
import io.grpc.Channel;
import io.grpc.ForwardingServerCall.SimpleForwardingServerCall;
import io.grpc.Metadata;
import io.grpc.MethodDescriptor;
import io.grpc.ServerCall;
import io.grpc.ServerCallHandler;
import io.grpc.ServerInterceptor;
import io.grpc.Status;
import io.grpc.StatusRuntimeException;
import io.grpc.stub.ClientCalls;
import io.grpc.stub.ServerCallStreamObserver;
import io.grpc.stub.ServerCalls;
import io.grpc.stub.StreamObserver;
import io.torchstore.controller.raft.CatalogLog;
import io.torchstore.controller.raft.LeaderEpoch;
import io.torchstore.protocol.Rpc;
import io.torchstore.protocol.StoreException;
import io.torchstore.protocol.access.Bearer;
import io.torchstore.protocol.access.Credentials;
import io.torchstore.protocol.routing.Controllers;
import io.torchstore.wire.ControllerGrpc;
import io.torchstore.wire.ErrorCode;

/**
 * Lets any member of a group take a call: it runs on the leader, with its caller's token. A call
 * ends when the leader changes, since what it waits for is the leader's to tell.
 */
public record Routing(CatalogLog log) implements ServerInterceptor {
  @Override
  public <Q, R> ServerCall.Listener<Q> interceptCall(
      ServerCall<Q, R> call, Metadata headers, ServerCallHandler<Q, R> next) {
    MethodDescriptor<Q, R> method = call.getMethodDescriptor();
    if (log.isLone()
        || method.getFullMethodName().equals(ControllerGrpc.getPingMethod().getFullMethodName())) {
      return next.startCall(call, headers);
    }
    var shared = new SharedCall<>(call);
    LeaderEpoch epoch;
    try {
      epoch = log.epoch();
      if (!epoch.isOwn() && headers.containsKey(Controllers.LEADER_ONLY)) {
        throw CatalogLog.deposed();
      }
    } catch (StoreException noLeaderHere) {
      shared.refuse(noLeaderHere, /* tryAnother= */ true);
      return new ServerCall.Listener<>() {};
    }
    // The caller stays: this member will know the next leader, and another may be the frozen one.
    Waits.onCallEnd(
        epoch.whenEnded(() -> shared.refuse(CatalogLog.deposed(), /* tryAnother= */ false)));
    return epoch
        .toLeader()
        .map(leader -> forwarding(leader, method, shared))
        .orElse(next)
        .startCall(shared, headers);
  }

  /** Every method has one request. The deadline and a cancellation pass by gRPC's context. */
  private static <Q, R> ServerCallHandler<Q, R> forwarding(
      Channel leader, MethodDescriptor<Q, R> method, SharedCall<Q, R> call) {
    var options =
        CallOptions.DEFAULT.withOption(Credentials.ON_BEHALF_OF, Bearer.CURRENT.get().token());
    return ServerCalls.asyncServerStreamingCall((request, reply) -> {
      // With a handler set, a reply to a caller that has gone does not throw.
      ((ServerCallStreamObserver<R>) reply).setOnCancelHandler(() -> {});
      ClientCalls.asyncServerStreamingCall(
          Controllers.onlyIfLeader(leader).newCall(method, options),
          request,
          new Passing<>(leader.authority(), reply, call));
    });
  }

  private record Passing<R>(String leader, StreamObserver<R> reply, SharedCall<?, R> call)
      implements StreamObserver<R> {
    @Override
    public void onNext(R message) {
      reply.onNext(message);
    }

    @Override
    public void onError(Throwable thrown) {
      var failure = (StatusRuntimeException) thrown;
      if (Rpc.failureOf(failure).isPresent()) {
        reply.onError(Rpc.toStatus(Rpc.fromStatus(failure)));
      } else if (failure.getStatus().getCode() == Status.Code.DEADLINE_EXCEEDED) {
        reply.onError(Status.DEADLINE_EXCEEDED.asException());
      } else {
        call.refuse(
            new StoreException(
                ErrorCode.UNAVAILABLE,
                "the controllers' leader does not answer at %s (%s)"
                    .formatted(leader, failure.getMessage()),
                StoreException.UNTIL_DEADLINE),
            /* tryAnother= */ true);
      }
    }

    @Override
    public void onCompleted() {
      reply.onCompleted();
    }
  }

  /** A call that one thread may close while another is answering it. */
  private static final class SharedCall<Q, R> extends SimpleForwardingServerCall<Q, R> {
    private boolean closed;

    SharedCall(ServerCall<Q, R> call) {
      super(call);
    }

    void refuse(StoreException cause, boolean tryAnother) {
      StatusRuntimeException refusal = Rpc.toStatus(cause);
      Metadata trailers = requireNonNull(refusal.getTrailers());
      if (tryAnother) {
        trailers.put(Controllers.TRY_ANOTHER, "1");
      }
      close(refusal.getStatus(), trailers);
    }

    @Override
    public synchronized void sendHeaders(Metadata headers) {
      if (!closed) {
        super.sendHeaders(headers);
      }
    }

    @Override
    public synchronized void sendMessage(R message) {
      if (!closed) {
        super.sendMessage(message);
      }
    }

    @Override
    public synchronized void close(Status status, Metadata trailers) {
      if (!closed) {
        closed = true;
        super.close(status, trailers);
      }
    }
  }
}
