package io.torchstore.transport.linux;

/** The running process. */
public final class ThisProcess {
  private ThisProcess() {}

  /**
   * Ends it with no shutdown hook. Even {@code Runtime.halt} first waits 300 ms for threads in
   * native code, and gRPC's stay there for a second after the last channel has closed.
   */
  public static void exitAtOnce(int status) {
    Libc.EXIT_GROUP.call(status);
  }
}
