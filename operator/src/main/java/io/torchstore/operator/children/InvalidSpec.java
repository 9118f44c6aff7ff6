package io.torchstore.operator.children;

/** A mistake that the resource's schema cannot catch. */
public final class InvalidSpec extends RuntimeException {
  private static final long serialVersionUID = 1;

  InvalidSpec(String message) {
    super(message);
  }
}
