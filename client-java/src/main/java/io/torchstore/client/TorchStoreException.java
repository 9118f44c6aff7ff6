package io.torchstore.client;

import io.torchstore.wire.ErrorCode;

/** Why a call failed. Its message says what happened, to what, and what to do. */
public final class TorchStoreException extends RuntimeException {
  private static final long serialVersionUID = 1;

  /** The cause, for a program to act on. Later releases may add kinds. */
  public enum Kind {
    /** An argument cannot be used. */
    INVALID_INPUT,
    /** The key, or that version of it, is not committed. */
    KEY_NOT_FOUND,
    /** The value does not fit beside the versions that may not be evicted. */
    STORE_FULL,
    /** The store, or every volume that holds a piece, cannot be reached. */
    UNAVAILABLE,
    /** The call's timeout passed. */
    DEADLINE_EXCEEDED,
    /** The version has made way for newer ones. */
    VERSION_EVICTED,
    /** The volumes that held the version are gone for good. */
    VERSION_LOST,
    /** The put's source changed meanwhile, or its version will never commit. */
    PUT_ABORTED,
    /** Another run has replaced the put's, or its step goes backwards. */
    SUPERSEDED,
    /** A new store answers at the address, and its version numbers start afresh. */
    STORE_REPLACED,
    /** The transport that was forced cannot be used. */
    TRANSPORT_UNAVAILABLE,
    /** The token is missing, wrong, or too weak for the call. */
    ACCESS_DENIED,
    /** The client was closed, or the thread was interrupted, which it still is. */
    CANCELLED,
    /** Anything else, such as a failure of the GPU. */
    OTHER;

    static Kind of(ErrorCode code) {
      return switch (code) {
        case INVALID_INPUT -> INVALID_INPUT;
        case KEY_NOT_FOUND -> KEY_NOT_FOUND;
        case STORE_FULL -> STORE_FULL;
        case UNAVAILABLE, BLOB_MISSING -> UNAVAILABLE;
        case DEADLINE_EXCEEDED -> DEADLINE_EXCEEDED;
        case VERSION_EVICTED -> VERSION_EVICTED;
        case VERSION_LOST -> VERSION_LOST;
        case PUT_ABORTED -> PUT_ABORTED;
        case SUPERSEDED -> SUPERSEDED;
        case STORE_REPLACED -> STORE_REPLACED;
        case TRANSPORT_UNAVAILABLE -> TRANSPORT_UNAVAILABLE;
        case ACCESS_DENIED, TOKEN_TOO_WEAK -> ACCESS_DENIED;
        case ERROR_CODE_UNSPECIFIED, UNRECOGNIZED -> OTHER;
      };
    }
  }

  private final Kind kind;
  private final boolean destinationDirty;

  TorchStoreException(Kind kind, String message, boolean destinationDirty) {
    super(message);
    this.kind = kind;
    this.destinationDirty = destinationDirty;
  }

  static TorchStoreException invalid(String message) {
    return new TorchStoreException(Kind.INVALID_INPUT, message, false);
  }

  public Kind kind() {
    return kind;
  }

  /** Whether the same call may succeed later. */
  public boolean retryable() {
    return switch (kind) {
      case STORE_FULL, UNAVAILABLE, DEADLINE_EXCEEDED, STORE_REPLACED -> true;
      default -> false;
    };
  }

  /** Whether a get may have written to the caller's tensors. Nothing writes to them any more. */
  public boolean destinationDirty() {
    return destinationDirty;
  }
}
