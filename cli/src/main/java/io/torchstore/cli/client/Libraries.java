package io.torchstore.cli.client;

import io.netty.util.internal.logging.InternalLoggerFactory;
import io.netty.util.internal.logging.JdkLoggerFactory;
import java.util.logging.Level;
import java.util.logging.Logger;

/** Sets libraries up for a process that makes a few calls and ends. */
final class Libraries {
  /** A logger that nothing refers to loses its level. */
  private static final Logger NETTY = Logger.getLogger("io.netty");

  private Libraries() {}

  /** Must come before the first connection. */
  static void configure() {
    // The client's warnings, such as that of a fallback.
    System.setProperty("java.util.logging.SimpleFormatter.format", "torchstore: %5$s%n");
    // Netty would start Logback and the flight recorder, and unpack a native library.
    InternalLoggerFactory.setDefaultFactory(JdkLoggerFactory.INSTANCE);
    NETTY.setLevel(Level.WARNING);
    System.setProperty("io.netty.jfr.enabled", "false");
    System.setProperty("io.netty.transport.noNative", "true");
    // It only labels channels, and a host with only loopback has no hardware address for it.
    System.setProperty("io.netty.machineId", "02:00:00:00:00:00");
  }
}
