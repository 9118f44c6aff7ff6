package io.torchstore.client;

import static java.nio.charset.StandardCharsets.UTF_8;

import com.google.common.hash.Hashing;
import io.torchstore.wire.Put;
import java.lang.management.ManagementFactory;
import java.util.UUID;
import org.jspecify.annotations.Nullable;

/** What tells one start of a writer from any other: this process, or a name that ranks share. */
final class Instance {
  private static final String PROCESS = UUID.randomUUID().toString();
  private static final int START_DIGITS = 32;

  private Instance() {}

  /** Python's ranks make the same of a start's name. */
  static void name(Put.Builder put, @Nullable String start) {
    put.setInstance(
        start == null
            ? PROCESS
            : Hashing.sha256().hashString(start, UTF_8).toString().substring(0, START_DIGITS));
  }

  static boolean isProcess(Put put) {
    return put.getInstance().equals(PROCESS);
  }

  /**
   * For each attempt: with an age that is out of date, a rank might seem to be of a later start.
   */
  static Put agedNow(Put put) {
    return isProcess(put)
        ? put.toBuilder().setAgeMillis(ManagementFactory.getRuntimeMXBean().getUptime()).build()
        : put;
  }
}
