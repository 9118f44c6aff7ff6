package io.torchstore.volume.local;

import static java.util.concurrent.TimeUnit.SECONDS;

import com.google.protobuf.ByteString;
import com.google.protobuf.InvalidProtocolBufferException;
import com.google.protobuf.MessageLite;
import io.grpc.CallOptions;
import io.grpc.Channel;
import io.grpc.ClientCall;
import io.grpc.ClientInterceptor;
import io.grpc.Context;
import io.grpc.Deadline;
import io.grpc.Metadata;
import io.grpc.MethodDescriptor;
import io.grpc.ServerCall;
import io.grpc.ServerMethodDefinition;
import io.grpc.ServerServiceDefinition;
import io.grpc.Status;
import io.grpc.StatusRuntimeException;
import java.util.HashMap;
import java.util.List;
import java.util.Map;
import java.util.concurrent.ScheduledThreadPoolExecutor;
import java.util.concurrent.ThreadPoolExecutor;
import org.jspecify.annotations.Nullable;
import org.slf4j.Logger;
import org.slf4j.LoggerFactory;

/**
 * Makes the unary calls of this process's own services on the caller's thread, through their
 * interceptors. gRPC's in-process transport would take longer than a small put's own work.
 */
public final class DirectCalls implements ClientInterceptor, AutoCloseable {
  private static final Logger LOG = LoggerFactory.getLogger(DirectCalls.class);

  private final Map<String, ServerMethodDefinition<?, ?>> methods = new HashMap<>();
  private final ScheduledThreadPoolExecutor timer =
      new ScheduledThreadPoolExecutor(
          1,
          Thread.ofPlatform().daemon().name("deadlines").factory(),
          new ThreadPoolExecutor.DiscardPolicy());

  @SuppressWarnings("FutureReturnValueIgnored") // It runs until the timer is shut down.
  public DirectCalls(List<ServerServiceDefinition> services) {
    for (ServerServiceDefinition service : services) {
      service
          .getMethods()
          .forEach(it -> methods.put(it.getMethodDescriptor().getFullMethodName(), it));
    }
    timer.setRemoveOnCancelPolicy(true);
    // Only a deadline that is the next to come wakes the timer's thread.
    timer.scheduleAtFixedRate(() -> {}, 1, 1, SECONDS);
  }

  @Override
  public <Q, R> ClientCall<Q, R> interceptCall(
      MethodDescriptor<Q, R> method, CallOptions options, Channel next) {
    ServerMethodDefinition<?, ?> served = methods.get(method.getFullMethodName());
    return served == null
            || served.getMethodDescriptor().getType() != MethodDescriptor.MethodType.UNARY
        ? next.newCall(method, options)
        : new Call<>(method, options, served);
  }

  /** A caller has the method's own messages, or their bytes. */
  @SuppressWarnings("unchecked")
  private static <A, B> B convert(A message, MethodDescriptor.Marshaller<B> to) {
    if (to.equals(Relay.BYTES)) {
      return (B) ((MessageLite) message).toByteString();
    }
    if (!(message instanceof ByteString bytes)) {
      return (B) message;
    }
    var prototype =
        (MessageLite) ((MethodDescriptor.PrototypeMarshaller<B>) to).getMessagePrototype();
    try {
      return (B) prototype.getParserForType().parseFrom(bytes);
    } catch (InvalidProtocolBufferException malformed) {
      throw Status.INTERNAL.withDescription("the request is malformed").asRuntimeException();
    }
  }

  /** It runs when its request is sent. */
  private final class Call<Q, R, A, B> extends ClientCall<Q, R> {
    private final MethodDescriptor<Q, R> method;
    private final CallOptions options;
    private final ServerMethodDefinition<A, B> served;
    private Listener<R> caller = new Listener<>() {};
    private Metadata headers = new Metadata();

    Call(MethodDescriptor<Q, R> method, CallOptions options, ServerMethodDefinition<A, B> served) {
      this.method = method;
      this.options = options;
      this.served = served;
    }

    @Override
    public void start(Listener<R> listener, Metadata sent) {
      caller = listener;
      headers = sent;
    }

    @Override
    public void sendMessage(Q request) {
      Deadline deadline = options.getDeadline();
      var context =
          deadline == null
              ? Context.ROOT.withCancellation()
              : Context.ROOT.withDeadline(deadline, timer);
      var answer = new Answer();
      Context outer = context.attach();
      try {
        ServerCall.Listener<A> server = served.getServerCallHandler().startCall(answer, headers);
        server.onMessage(convert(request, served.getMethodDescriptor().getRequestMarshaller()));
        server.onHalfClose();
        server.onComplete();
      } catch (StatusRuntimeException malformed) {
        answer.close(malformed.getStatus(), new Metadata());
      } catch (RuntimeException defect) {
        LOG.error("{} failed.", method.getFullMethodName(), defect);
        answer.close(Status.UNKNOWN, new Metadata());
      } finally {
        context.detachAndCancel(outer, null);
      }
      if (answer.reply != null) {
        caller.onMessage(convert(answer.reply, method.getResponseMarshaller()));
      }
      caller.onClose(answer.status, answer.trailers);
    }

    @Override
    public void request(int messages) {}

    @Override
    public void halfClose() {}

    @Override
    public void cancel(@Nullable String message, @Nullable Throwable cause) {}

    /** Every unary method has answered by the time that it returns. */
    private final class Answer extends ServerCall<A, B> {
      @Nullable B reply;
      Status status = Status.UNKNOWN;
      Metadata trailers = new Metadata();

      @Override
      public void sendMessage(B message) {
        reply = message;
      }

      @Override
      public void close(Status how, Metadata sent) {
        status = how;
        trailers = sent;
      }

      @Override
      public MethodDescriptor<A, B> getMethodDescriptor() {
        return served.getMethodDescriptor();
      }

      @Override
      public boolean isCancelled() {
        return false;
      }

      @Override
      public void request(int messages) {}

      @Override
      public void sendHeaders(Metadata sent) {}
    }
  }

  @Override
  public void close() {
    timer.shutdownNow();
  }
}
