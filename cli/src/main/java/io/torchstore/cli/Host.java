package io.torchstore.cli;

import com.google.common.net.HostAndPort;
import com.google.common.net.InetAddresses;
import java.io.IOException;
import java.io.UncheckedIOException;
import java.net.DatagramSocket;
import java.net.InetAddress;
import java.net.UnknownHostException;
import java.nio.file.Files;
import java.nio.file.Path;
import java.util.Arrays;
import java.util.HashSet;
import java.util.List;
import java.util.Optional;
import java.util.Set;

/** What this host is called, and how others reach it. */
final class Host {
  private Host() {}

  /** The JDK would look the name up too, which can take seconds or fail. */
  static String name() {
    try {
      return Files.readString(Path.of("/proc/sys/kernel/hostname")).strip();
    } catch (IOException failure) {
      throw new UncheckedIOException(failure);
    }
  }

  /** The address as text, and those of the names that lead nowhere else. */
  static Set<String> namesOf(InetAddress address, List<String> names) {
    var own = new HashSet<>(Set.of(InetAddresses.toAddrString(address)));
    for (String name : names) {
      try {
        if (Arrays.stream(InetAddress.getAllByName(name)).allMatch(address::equals)) {
          own.add(name);
        }
      } catch (UnknownHostException _) {
        // It may be known only elsewhere.
      }
    }
    return own;
  }

  /** The local address that leads to the first of these that has a route. No packet is sent. */
  static Optional<String> addressTowards(List<String> addresses) {
    for (String address : addresses) {
      HostAndPort remote = HostAndPort.fromString(address);
      try (var socket = new DatagramSocket()) {
        socket.connect(InetAddress.getByName(remote.getHost()), remote.getPort());
        return Optional.of(InetAddresses.toAddrString(socket.getLocalAddress()));
      } catch (IOException | UncheckedIOException _) {
        // Its name or its network may yet appear.
      }
    }
    return Optional.empty();
  }
}
