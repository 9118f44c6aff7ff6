package io.torchstore.client;

import java.lang.System.Logger;
import java.util.Collections;
import java.util.EnumMap;
import java.util.HashSet;
import java.util.Map;
import java.util.Set;

/** Owns the counts of what a client has moved. */
final class Meter {
  private static final Logger LOG = System.getLogger("io.torchstore.client");
  private static final int MOST_CAUSES = 1024;

  private final Map<Transport, TransportStats> stats = new EnumMap<>(Transport.class);
  private final Set<String> logged = new HashSet<>();

  Meter() {
    for (Transport transport : Transport.values()) {
      add(transport, 0, 0, 0);
    }
  }

  void moved(Transport transport, boolean reading, long sizeBytes) {
    add(transport, reading ? sizeBytes : 0, reading ? 0 : sizeBytes, 0);
  }

  /** Counts a use of this transport in place of a better one. */
  synchronized void fellBack(Transport transport, String cause) {
    add(transport, 0, 0, 1);
    String message = "Falling back to %s: %s".formatted(transport, cause);
    if (logged.size() < MOST_CAUSES && logged.add(message)) {
      LOG.log(Logger.Level.WARNING, message);
    }
  }

  private synchronized void add(Transport transport, long read, long written, long fallbacks) {
    TransportStats was = stats.getOrDefault(transport, new TransportStats(0, 0, 0));
    stats.put(
        transport,
        new TransportStats(
            was.bytesRead() + read, was.bytesWritten() + written, was.fallbacks() + fallbacks));
  }

  synchronized Map<Transport, TransportStats> stats() {
    return Collections.unmodifiableMap(new EnumMap<>(stats));
  }
}
