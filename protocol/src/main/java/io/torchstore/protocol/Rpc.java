package io.torchstore.protocol;

import com.google.common.base.Ascii;
import com.google.common.base.Throwables;
import com.google.protobuf.ByteString;
import io.grpc.Context;
import io.grpc.Metadata;
import io.grpc.Status;
import io.grpc.StatusRuntimeException;
import io.grpc.protobuf.ProtoUtils;
import io.grpc.stub.StreamObserver;
import io.torchstore.wire.Done;
import io.torchstore.wire.ErrorCode;
import io.torchstore.wire.Failure;
import io.torchstore.wire.LocalReply;
import java.io.IOException;
import java.util.Optional;
import java.util.function.Supplier;
import java.util.stream.Stream;
import javax.net.ssl.SSLException;

/** Carries a {@link StoreException} across gRPC, in both directions. */
public final class Rpc {
  /** Holds "Bearer " and the store's token. */
  public static final Metadata.Key<String> AUTHORIZATION =
      Metadata.Key.of("authorization", Metadata.ASCII_STRING_MARSHALLER);

  private static final Metadata.Key<Failure> FAILURE =
      Metadata.Key.of(
          "torchstore-failure-bin", ProtoUtils.metadataMarshaller(Failure.getDefaultInstance()));

  /** Keeps a message within the size that gRPC clients accept for trailers. */
  private static final int MESSAGE_CHARS = 1500;

  private Rpc() {}

  /**
   * A context that is cancelled with the current one, or alone. gRPC's own child stays listed in
   * its parent after its end, which a long-lived parent cannot afford.
   */
  public static Context.CancellableContext scope() {
    Context parent = Context.current();
    Context.CancellableContext scope = parent.fork().withCancellation();
    Context.CancellationListener passOn = _ -> scope.cancel(parent.cancellationCause());
    parent.addListener(passOn, Runnable::run);
    scope.addListener(_ -> parent.removeListener(passOn), Runnable::run);
    return scope;
  }

  /** Whether the call got no answer at all, and may be made at another address. */
  public static boolean wasUnanswered(StatusRuntimeException outcome) {
    return outcome.getStatus().getCode() == Status.Code.UNAVAILABLE && failureOf(outcome).isEmpty();
  }

  /** Answers a unary call with the body's result or its refusal. */
  public static <T> void answer(StreamObserver<T> reply, Supplier<T> body) {
    try {
      reply.onNext(body.get());
      reply.onCompleted();
    } catch (StoreException refusal) {
      reply.onError(toStatus(refusal));
    }
  }

  public static void acknowledge(StreamObserver<Done> reply, Runnable body) {
    answer(
        reply,
        () -> {
          body.run();
          return Done.getDefaultInstance();
        });
  }

  public static StatusRuntimeException toStatus(StoreException refusal) {
    var trailers = new Metadata();
    trailers.put(FAILURE, refusal.toFailure());
    return statusOf(refusal.code())
        .withDescription(Ascii.truncate(refusal.getMessage(), MESSAGE_CHARS, "..."))
        .asRuntimeException(trailers);
  }

  /** A failure that the peer did not word itself is UNAVAILABLE: the call may have applied. */
  public static StoreException fromStatus(StatusRuntimeException error) {
    Failure failure = failureOf(error).orElse(null);
    if (failure == null) {
      return switch (error.getStatus().getCode()) {
        case RESOURCE_EXHAUSTED ->
            StoreException.invalid("the request is too large: " + error.getMessage());
        default -> new StoreException(ErrorCode.UNAVAILABLE, whyUnanswered(error));
      };
    }
    return StoreException.of(failure, String.valueOf(error.getStatus().getDescription()));
  }

  private static String whyUnanswered(StatusRuntimeException error) {
    if (error.getCause() instanceof SSLException tls) {
      return "TLS failed: " + Throwables.getRootCause(tls).getMessage();
    }
    String words =
        error.getMessage()
            + (error.getCause() instanceof IOException broken ? ": " + broken.getMessage() : "");
    // A port with TLS hangs up on a caller that has none.
    return Stream.of("Network closed", "reset", "Broken pipe").anyMatch(words::contains)
        ? words + "; if the store has TLS, set TORCHSTORE_CA, or --tls-cert for a service"
        : words;
  }

  public static Optional<Failure> failureOf(StatusRuntimeException error) {
    return Optional.ofNullable(error.getTrailers()).map(trailers -> trailers.get(FAILURE));
  }

  /** Words a failed call for a socket that is not gRPC's. */
  public static LocalReply toReply(StatusRuntimeException error) {
    var reply =
        LocalReply.newBuilder()
            .setStatus(error.getStatus().getCode().value())
            .setDescription(String.valueOf(error.getStatus().getDescription()));
    failureOf(error).ifPresent(reply::setFailure);
    return reply.build();
  }

  /** The reply's body. A failure is thrown, as by {@link #fromStatus}. */
  public static ByteString fromReply(LocalReply reply) {
    if (reply.hasFailure()) {
      throw StoreException.of(reply.getFailure(), reply.getDescription());
    }
    if (reply.getStatus() != Status.Code.OK.value()) {
      throw new StoreException(ErrorCode.UNAVAILABLE, reply.getDescription());
    }
    return reply.getReply();
  }

  private static Status statusOf(ErrorCode code) {
    return switch (code) {
      case INVALID_INPUT -> Status.INVALID_ARGUMENT;
      case KEY_NOT_FOUND, VERSION_EVICTED -> Status.NOT_FOUND;
      case STORE_FULL -> Status.RESOURCE_EXHAUSTED;
      case UNAVAILABLE -> Status.UNAVAILABLE;
      case ACCESS_DENIED -> Status.UNAUTHENTICATED;
      case TOKEN_TOO_WEAK -> Status.PERMISSION_DENIED;
      case VERSION_LOST -> Status.DATA_LOSS;
      case PUT_ABORTED, SUPERSEDED -> Status.ABORTED;
      case DEADLINE_EXCEEDED -> Status.DEADLINE_EXCEEDED;
      case STORE_REPLACED, TRANSPORT_UNAVAILABLE, BLOB_MISSING -> Status.FAILED_PRECONDITION;
      case ERROR_CODE_UNSPECIFIED, UNRECOGNIZED -> Status.UNKNOWN;
    };
  }
}
