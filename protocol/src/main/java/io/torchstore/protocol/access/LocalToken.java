package io.torchstore.protocol.access;

import static java.nio.charset.StandardCharsets.ISO_8859_1;
import static java.nio.charset.StandardCharsets.UTF_8;

import com.google.common.base.Splitter;
import com.google.common.hash.Hashing;
import java.io.IOException;
import java.nio.file.Files;
import java.nio.file.InvalidPathException;
import java.nio.file.Path;
import java.util.List;
import java.util.Locale;
import java.util.Optional;
import java.util.regex.Matcher;
import java.util.regex.Pattern;

/**
 * Finds the token that one of this user's services made for itself, having been given none.
 *
 * <pre>
 * /tmp/torchstore-user-UID/NETWORK-PLACE.token    holds    PID-START-SECRET
 * </pre>
 *
 * <p>NETWORK is the inode of the network namespace. PLACE is HOST:PORT for the gRPC port, or the
 * SHA-256 of a Unix socket's path. PID and START name the service's process. The token is shown
 * only to that process, and opens no other, so it is of no use to whoever takes the port next.
 * Python's {@code local_token.py} reads the same files.
 */
public final class LocalToken {
  static final String SUFFIX = ".token";

  private static final Pattern TOKEN = Pattern.compile("((\\d+)-\\d+)-\\p{XDigit}+");
  private static final Pattern THIS_HOST = Pattern.compile("(?:localhost|0\\.0\\.0\\.0)(:\\d+)");

  /** A token whose maker was running when it was read. */
  public record Found(Path file, String token, Path process) {
    @Override
    public String toString() {
      return "the token in " + file;
    }
  }

  /** Where to connect. "localhost" has two addresses, of which another user may hold one. */
  final String address;

  private volatile Optional<Found> found;

  /** Takes {@code host:port}, or the path of a socket. */
  public LocalToken(String named) {
    String given = named.toLowerCase(Locale.ROOT);
    Matcher thisHost = THIS_HOST.matcher(given);
    if (thisHost.matches()) {
      String v4 = "127.0.0.1" + thisHost.group(1);
      String v6 = "[::1]" + thisHost.group(1);
      address = find(v4).isEmpty() && find(v6).isPresent() ? v6 : v4;
    } else {
      address = named;
    }
    found = find(address);
  }

  public Optional<Found> found() {
    return found.filter(each -> Files.exists(each.process));
  }

  /** Empty for none. */
  String token() {
    return found().map(Found::token).orElse("");
  }

  /** Looks again, for a service that may have restarted. */
  void renew() {
    found = find(address);
  }

  private static Optional<Found> find(String address) {
    try {
      String name = fileName(address);
      return UserFolders.all().stream()
          .flatMap(folder -> read(folder.resolve(name)).stream())
          .findFirst();
    } catch (IOException | InvalidPathException unreadable) {
      return Optional.empty();
    }
  }

  static String fileName(String address) throws IOException {
    Object network = Files.getAttribute(Path.of("/proc/self/ns/net"), "unix:ino");
    String place =
        address.contains("/")
            ? Hashing.sha256().hashString(address, UTF_8).toString()
            : address.toLowerCase(Locale.ROOT);
    return network + "-" + place + SUFFIX;
  }

  /** Empty unless its maker is running. */
  static Optional<Found> read(Path file) {
    try {
      Matcher token = TOKEN.matcher(Files.readString(file).strip());
      if (token.matches()) {
        Path process = Path.of("/proc", token.group(2));
        if (token.group(1).equals(identity(process))) {
          return Optional.of(new Found(file, token.group(), process));
        }
      }
    } catch (IOException _) {
      // There is no such file, or no such process.
    }
    return Optional.empty();
  }

  /** PID-START, from the process's folder in /proc. Empty for a zombie. */
  static String identity(Path process) throws IOException {
    String stat = Files.readString(process.resolve("stat"), ISO_8859_1);
    List<String> fields = Splitter.on(' ').splitToList(stat.substring(stat.lastIndexOf(')') + 2));
    return fields.getFirst().equals("Z")
        ? ""
        : stat.substring(0, stat.indexOf(' ')) + "-" + fields.get(19);
  }
}
