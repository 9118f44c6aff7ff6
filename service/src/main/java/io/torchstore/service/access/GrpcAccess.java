package io.torchstore.service.access;

import io.grpc.Context;
import io.grpc.Contexts;
import io.grpc.Metadata;
import io.grpc.ServerCall;
import io.grpc.ServerCallHandler;
import io.grpc.ServerInterceptor;
import io.grpc.StatusRuntimeException;
import io.torchstore.protocol.Rpc;
import io.torchstore.protocol.access.Bearer;
import io.torchstore.protocol.access.OwnToken;
import io.torchstore.protocol.access.Role;
import org.springframework.grpc.server.security.AuthenticationProcessInterceptor;
import org.springframework.grpc.server.security.GrpcSecurity;
import org.springframework.security.access.AccessDeniedException;
import org.springframework.security.core.AuthenticationException;

/** Lets through the gRPC calls whose token has the method's role, and tells them their bearer. */
public final class GrpcAccess implements ServerInterceptor {
  private final AuthenticationProcessInterceptor security;
  private final Access access;

  GrpcAccess(Access access) {
    this.access = access;
    security =
        new AuthenticationProcessInterceptor(
            new TokenAuthentication(access.tokens()),
            (headers, _, _) -> TokenAuthentication.shownIn(headers.get(Rpc.AUTHORIZATION)),
            (known, call) ->
                TokenAuthentication.require(
                    Role.neededFor(call.method().getFullMethodName()), known.get()));
  }

  @Override
  public <Q, R> ServerCall.Listener<Q> interceptCall(
      ServerCall<Q, R> call, Metadata headers, ServerCallHandler<Q, R> next) {
    try {
      return security.interceptCall(
          call,
          headers,
          (_, _) -> {
            Bearer bearer =
                TokenAuthentication.bearerOf(
                    GrpcSecurity.SECURITY_CONTEXT_KEY.get().getAuthentication());
            Context context = Context.current().withValue(Bearer.CURRENT, bearer);
            return Contexts.interceptCall(context, call, headers, next);
          });
    } catch (AuthenticationException | AccessDeniedException denial) {
      access.ownToken().ifPresent(OwnToken::awaitPublished);
      StatusRuntimeException refusal = Rpc.toStatus(TokenAuthentication.refusalIn(denial));
      call.close(refusal.getStatus(), refusal.getTrailers());
      return new ServerCall.Listener<>() {};
    }
  }
}
