package io.torchstore.cli.client;

import io.torchstore.client.TorchStoreException;
import io.torchstore.wire.ErrorCode;

/** How a client command can fail. Main lists the codes in the help. */
public enum Exit {
  OTHER(1),
  BAD_INPUT(2),
  NOT_FOUND(3),
  UNAVAILABLE(4),
  ACCESS_DENIED(5),
  STORE_FULL(6);

  final int code;

  Exit(int code) {
    this.code = code;
  }

  public static Exit of(ErrorCode code) {
    return switch (code) {
      case INVALID_INPUT -> BAD_INPUT;
      case KEY_NOT_FOUND, VERSION_EVICTED, VERSION_LOST -> NOT_FOUND;
      case UNAVAILABLE, DEADLINE_EXCEEDED -> UNAVAILABLE;
      case ACCESS_DENIED, TOKEN_TOO_WEAK -> ACCESS_DENIED;
      default -> OTHER;
    };
  }

  public static Exit of(TorchStoreException.Kind kind) {
    return switch (kind) {
      case INVALID_INPUT -> BAD_INPUT;
      case KEY_NOT_FOUND, VERSION_EVICTED, VERSION_LOST -> NOT_FOUND;
      case UNAVAILABLE, DEADLINE_EXCEEDED, STORE_REPLACED, TRANSPORT_UNAVAILABLE -> UNAVAILABLE;
      case ACCESS_DENIED -> ACCESS_DENIED;
      case STORE_FULL -> STORE_FULL;
      case PUT_ABORTED, SUPERSEDED, CANCELLED, OTHER -> OTHER;
    };
  }
}
