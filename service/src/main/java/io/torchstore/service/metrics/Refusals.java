package io.torchstore.service.metrics;

import io.grpc.ForwardingServerCall;
import io.grpc.Metadata;
import io.grpc.ServerCall;
import io.grpc.ServerCallHandler;
import io.grpc.ServerInterceptor;
import io.grpc.Status;
import io.micrometer.core.instrument.Counter;
import io.micrometer.core.instrument.MeterRegistry;
import io.torchstore.protocol.Rpc;
import io.torchstore.wire.ErrorCode;
import java.util.EnumMap;
import java.util.EnumSet;
import java.util.Map;

/** Counts the refusals that clients are given. It must surround the check of their tokens. */
public final class Refusals implements ServerInterceptor {
  /** A volume passes on what the controller refused it, which must not count twice. */
  private static final String CLIENT_SERVICES = "torchstore.v1.";

  private final Map<ErrorCode, Counter> counters = new EnumMap<>(ErrorCode.class);

  public Refusals(MeterRegistry meters) {
    for (ErrorCode code :
        EnumSet.complementOf(
            EnumSet.of(ErrorCode.ERROR_CODE_UNSPECIFIED, ErrorCode.UNRECOGNIZED))) {
      counters.put(
          code,
          Counter.builder("torchstore.refusals")
              .description("Calls of clients that were answered with an error")
              .tag("code", Series.label(code))
              .register(meters));
    }
  }

  @Override
  public <Q, R> ServerCall.Listener<Q> interceptCall(
      ServerCall<Q, R> call, Metadata headers, ServerCallHandler<Q, R> next) {
    return next.startCall(
        new ForwardingServerCall.SimpleForwardingServerCall<>(call) {
          @Override
          public void close(Status status, Metadata trailers) {
            if (!status.isOk()
                && getMethodDescriptor().getFullMethodName().startsWith(CLIENT_SERVICES)) {
              Rpc.failureOf(status.asRuntimeException(trailers))
                  .map(failure -> counters.get(failure.getCode()))
                  .ifPresent(Counter::increment);
            }
            super.close(status, trailers);
          }
        },
        headers);
  }
}
