package io.torchstore.cli;

import static java.nio.charset.StandardCharsets.UTF_8;

import io.grpc.Metadata;
import io.grpc.ServerCall;
import io.grpc.ServerCallHandler;
import io.grpc.ServerInterceptor;
import io.grpc.StatusRuntimeException;
import io.torchstore.protocol.Rpc;
import io.torchstore.protocol.StoreException;
import io.torchstore.wire.ErrorCode;
import java.security.MessageDigest;

/** Refuses the calls that do not show the store's token, if it has one. */
final class TokenCheck implements ServerInterceptor {
  private final String token;

  TokenCheck(String token) {
    this.token = token;
  }

  @Override
  public <Q, R> ServerCall.Listener<Q> interceptCall(
      ServerCall<Q, R> call, Metadata headers, ServerCallHandler<Q, R> next) {
    String shown = headers.get(Rpc.AUTHORIZATION);
    if (token.isEmpty()
        || (shown != null
            && MessageDigest.isEqual(shown.getBytes(UTF_8), ("Bearer " + token).getBytes(UTF_8)))) {
      return next.startCall(call, headers);
    }
    String cause = shown == null ? "the store needs a token" : "the token is wrong";
    StatusRuntimeException refusal =
        Rpc.toStatus(
            new StoreException(
                ErrorCode.ACCESS_DENIED, cause + ". Set TORCHSTORE_TOKEN to the store's."));
    call.close(refusal.getStatus(), refusal.getTrailers());
    return new ServerCall.Listener<>() {};
  }
}
