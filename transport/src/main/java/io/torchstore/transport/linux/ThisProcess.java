package io.torchstore.transport.linux;

import java.io.IOException;
import java.io.UncheckedIOException;
import java.nio.file.Files;
import java.nio.file.Path;

/** The running process. */
public final class ThisProcess {
  private ThisProcess() {}

  /** What a person could find it by. */
  public static String name() {
    return "pid %d on %s".formatted(ProcessHandle.current().pid(), host());
  }

  /** The JDK would look the name up too, which can take seconds or fail. */
  public static String host() {
    try {
      return Files.readString(Path.of("/proc/sys/kernel/hostname")).strip();
    } catch (IOException failure) {
      throw new UncheckedIOException(failure);
    }
  }

  /**
   * Ends it with no shutdown hook. Even {@code Runtime.halt} first waits 300 ms for threads in
   * native code, and gRPC's stay there for a second after the last channel has closed.
   */
  public static void exitAtOnce(int status) {
    Native.EXIT.call(status);
  }
}
