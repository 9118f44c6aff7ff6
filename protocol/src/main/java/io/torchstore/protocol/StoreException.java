package io.torchstore.protocol;

import io.torchstore.wire.ErrorCode;
import io.torchstore.wire.Failure;
import java.time.Duration;
import java.util.concurrent.CompletableFuture;
import java.util.concurrent.CompletionException;

/** A refusal. Its message gives the cause; the client adds the call and the key. */
public final class StoreException extends RuntimeException {
  /** The patience for a cause that clears as long as other clients make progress. */
  public static final Duration UNTIL_DEADLINE = Duration.ofDays(365);

  /** The patience for a cause that clears either soon or never. */
  public static final Duration BRIEFLY = Duration.ofSeconds(5);

  private final ErrorCode code;
  private final Duration patience;

  public StoreException(ErrorCode code, String message) {
    this(code, message, Duration.ZERO);
  }

  public StoreException(ErrorCode code, String message, Duration patience) {
    super(message, null, false, false);
    this.code = code;
    this.patience = patience;
  }

  public static StoreException of(Failure failure, String message) {
    return new StoreException(
        failure.getCode(), message, Duration.ofMillis(failure.getPatienceMillis()));
  }

  public static StoreException invalid(String message) {
    return new StoreException(ErrorCode.INVALID_INPUT, message);
  }

  /** Waits for the result. A refusal is thrown as itself. */
  public static <T> T join(CompletableFuture<T> future) {
    try {
      return future.join();
    } catch (CompletionException failure) {
      throw failure.getCause() instanceof StoreException refusal ? refusal : failure;
    }
  }

  public ErrorCode code() {
    return code;
  }

  /** For how long the same call is worth repeating. */
  public Duration patience() {
    return patience;
  }

  /** All of it but its message, as it travels and is stored. */
  public Failure toFailure() {
    return Failure.newBuilder().setCode(code).setPatienceMillis(patience.toMillis()).build();
  }

  @Override
  public String getMessage() {
    return String.valueOf(super.getMessage());
  }
}
