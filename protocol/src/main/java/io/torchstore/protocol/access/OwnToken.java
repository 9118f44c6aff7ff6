package io.torchstore.protocol.access;

import static java.nio.file.StandardCopyOption.ATOMIC_MOVE;

import io.torchstore.protocol.Addresses;
import io.torchstore.protocol.StoreException;
import java.io.IOException;
import java.lang.System.Logger;
import java.nio.file.DirectoryStream;
import java.nio.file.Files;
import java.nio.file.Path;
import java.security.SecureRandom;
import java.time.Duration;
import java.util.HashSet;
import java.util.HexFormat;
import java.util.List;
import java.util.Set;
import java.util.concurrent.CompletableFuture;
import java.util.concurrent.locks.LockSupport;
import java.util.stream.Stream;

/** The token that this process makes for itself. Owns the files where {@link LocalToken} looks. */
public final class OwnToken implements AutoCloseable {
  /** Cleaners of /tmp remove the files that have not changed for some days. */
  private static final Duration REWRITE = Duration.ofMinutes(1);

  /** A younger file may be that of a service whose process cannot be seen from here. */
  private static final Duration STALE = Duration.ofHours(1);

  final String token;

  private final Set<String> hosts;
  private final Set<Path> files = new HashSet<>();
  private final CompletableFuture<Boolean> published = new CompletableFuture<>();
  private boolean closed;

  /** Each of {@code hosts} must lead only to the address on which the service listens. */
  public OwnToken(Set<String> hosts) {
    this.hosts = hosts;
    byte[] secret = new byte[32];
    new SecureRandom().nextBytes(secret);
    try {
      token = LocalToken.identity(Path.of("/proc/self")) + "-" + HexFormat.of().formatHex(secret);
    } catch (IOException failure) {
      throw unusable(failure);
    }
  }

  /** Only once the port is this process's, or callers would show the token to its holder. */
  public void publish(int port, List<Path> sockets) {
    List<String> places =
        Stream.concat(
                hosts.stream().map(host -> Addresses.format(host, port)),
                sockets.stream().map(Path::toString))
            .toList();
    try {
      removeStale();
      write(places);
    } catch (IOException failure) {
      throw unusable(failure);
    } finally {
      published.complete(true);
    }
    Thread.ofVirtual().name("own-token").start(() -> keepFresh(places));
  }

  /** A caller that is refused after this finds the token, if it is this user's. */
  public void awaitPublished() {
    published.join();
  }

  private static StoreException unusable(IOException failure) {
    return StoreException.invalid(
        "cannot make a token in /tmp (%s). Set TORCHSTORE_TOKEN to a secret, here and for the clients."
            .formatted(failure));
  }

  private static void removeStale() throws IOException {
    long before = System.currentTimeMillis() - STALE.toMillis();
    try (DirectoryStream<Path> listed =
        Files.newDirectoryStream(UserFolders.first(), "*" + LocalToken.SUFFIX)) {
      for (Path file : listed) {
        if (file.toFile().lastModified() < before && LocalToken.read(file).isEmpty()) {
          Files.deleteIfExists(file);
        }
      }
    }
  }

  /** False once it is closed. */
  private synchronized boolean write(List<String> places) throws IOException {
    if (closed) {
      return false;
    }
    Path folder = UserFolders.first();
    for (String place : places) {
      Path draft = Files.createTempFile(folder, "draft-", LocalToken.SUFFIX);
      Path file = folder.resolve(LocalToken.fileName(place));
      files.add(Files.move(Files.writeString(draft, token + "\n"), file, ATOMIC_MOVE));
    }
    return true;
  }

  private void keepFresh(List<String> places) {
    for (boolean open = true; open; ) {
      LockSupport.parkNanos(REWRITE.toNanos());
      try {
        open = write(places);
      } catch (IOException failure) {
        System.getLogger(OwnToken.class.getName())
            .log(Logger.Level.WARNING, "Cannot write the token's file again: " + failure);
      }
    }
  }

  /** Before the port is given up, after which the files may be a successor's. */
  @Override
  public synchronized void close() {
    closed = true;
    published.complete(false);
    files.forEach(file -> file.toFile().delete());
  }
}
