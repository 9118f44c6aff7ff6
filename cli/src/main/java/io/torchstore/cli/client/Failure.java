package io.torchstore.cli.client;

import com.google.errorprone.annotations.FormatMethod;

/** Ends a client command with a line on standard error. */
public final class Failure extends RuntimeException {
  private static final long serialVersionUID = 1;

  private final Exit exit;

  public Failure(Exit exit, String message) {
    super(message);
    this.exit = exit;
  }

  @FormatMethod
  public static Failure badInput(String format, Object... arguments) {
    return new Failure(Exit.BAD_INPUT, format.formatted(arguments));
  }

  public Exit exit() {
    return exit;
  }

  @Override
  public String getMessage() {
    return String.valueOf(super.getMessage());
  }
}
