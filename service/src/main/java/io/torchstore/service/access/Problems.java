package io.torchstore.service.access;

import io.torchstore.protocol.StoreException;
import org.apache.tomcat.util.http.InvalidParameterException;
import org.springframework.http.HttpStatus;
import org.springframework.http.ProblemDetail;
import org.springframework.web.bind.annotation.ExceptionHandler;
import org.springframework.web.bind.annotation.RestControllerAdvice;
import org.springframework.web.servlet.mvc.method.annotation.ResponseEntityExceptionHandler;

/** Words every refusal as an RFC 9457 problem. The store's own also have its error's code. */
@RestControllerAdvice
public final class Problems extends ResponseEntityExceptionHandler {
  @ExceptionHandler(InvalidParameterException.class)
  static ProblemDetail ofMalformedQuery() {
    return of(StoreException.invalid("the query is not percent-encoded UTF-8, or is too long"));
  }

  @ExceptionHandler
  public static ProblemDetail of(StoreException refusal) {
    HttpStatus status =
        switch (refusal.code()) {
          case INVALID_INPUT -> HttpStatus.BAD_REQUEST;
          case ACCESS_DENIED -> HttpStatus.UNAUTHORIZED;
          case TOKEN_TOO_WEAK -> HttpStatus.FORBIDDEN;
          case KEY_NOT_FOUND -> HttpStatus.NOT_FOUND;
          case VERSION_EVICTED, VERSION_LOST -> HttpStatus.GONE;
          case PUT_ABORTED, SUPERSEDED, STORE_REPLACED, TRANSPORT_UNAVAILABLE ->
              HttpStatus.CONFLICT;
          case STORE_FULL -> HttpStatus.INSUFFICIENT_STORAGE;
          case UNAVAILABLE, DEADLINE_EXCEEDED, BLOB_MISSING -> HttpStatus.SERVICE_UNAVAILABLE;
          case ERROR_CODE_UNSPECIFIED, UNRECOGNIZED -> HttpStatus.INTERNAL_SERVER_ERROR;
        };
    var problem = ProblemDetail.forStatusAndDetail(status, refusal.getMessage());
    problem.setProperty("code", refusal.code().name());
    return problem;
  }
}
