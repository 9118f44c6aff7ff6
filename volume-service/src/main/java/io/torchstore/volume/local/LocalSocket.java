package io.torchstore.volume.local;

import com.google.protobuf.InvalidProtocolBufferException;
import io.torchstore.protocol.StoreException;
import io.torchstore.protocol.access.Role;
import io.torchstore.protocol.access.Tokens;
import io.torchstore.transport.Exporter;
import io.torchstore.transport.linux.PacketSocket;
import io.torchstore.transport.local.RecallPage;
import io.torchstore.volume.ledger.Ledger;
import io.torchstore.volume.ledger.Session;
import io.torchstore.wire.Hello;
import io.torchstore.wire.LocalCall;
import io.torchstore.wire.VolumeRef;
import java.io.IOException;
import java.io.UncheckedIOException;
import java.nio.file.Files;
import java.nio.file.Path;
import java.nio.file.attribute.PosixFilePermissions;
import java.time.Duration;
import java.util.Collection;
import java.util.Optional;
import java.util.Set;
import java.util.concurrent.ConcurrentHashMap;
import java.util.concurrent.locks.LockSupport;
import java.util.function.Consumer;
import org.slf4j.Logger;
import org.slf4j.LoggerFactory;

/**
 * A volume's Unix socket. Reaching it proves that a client is local, and the kernel closes it when
 * the client dies, which is when the memory that the client had mapped can be reused.
 */
public final class LocalSocket implements AutoCloseable {
  private static final Logger LOG = LoggerFactory.getLogger(LocalSocket.class);
  private static final Duration ACCEPT_RETRY = Duration.ofSeconds(1);

  private final Path path;
  private final PacketSocket listener;
  private final Set<PacketSocket> clients = ConcurrentHashMap.newKeySet();
  private final VolumeRef self;
  private final Ledger ledger;
  private final Collection<Exporter> exporters;
  private final Tokens tokens;
  private final Relay relay;
  private final Consumer<String> clientGone;
  private volatile boolean closed;

  public LocalSocket(
      Path path,
      VolumeRef self,
      Ledger ledger,
      Collection<Exporter> exporters,
      Tokens tokens,
      Relay relay,
      Consumer<String> clientGone) {
    this.path = path;
    this.listener = PacketSocket.listen(path);
    this.self = self;
    this.ledger = ledger;
    this.exporters = exporters;
    this.tokens = tokens;
    this.relay = relay;
    openToUsers();
    this.clientGone = clientGone;
    Thread.ofPlatform().daemon().name("socket-" + self.getId()).start(this::acceptClients);
  }

  /** With tokens, the folder alone decides who may connect. */
  private void openToUsers() {
    try {
      Files.setPosixFilePermissions(
          path, PosixFilePermissions.fromString(tokens.areNeeded() ? "rw-rw-rw-" : "rw-------"));
    } catch (IOException failure) {
      throw new UncheckedIOException(failure);
    }
  }

  private void acceptClients() {
    while (!closed) {
      try {
        PacketSocket client = listener.accept();
        clients.add(client);
        Thread.ofPlatform().daemon().name("local-client").start(() -> serve(client));
      } catch (UncheckedIOException failure) {
        if (!closed) {
          LOG.warn("Cannot accept a local client: {}", failure.getMessage());
          LockSupport.parkNanos(ACCEPT_RETRY.toNanos());
        }
      }
    }
    listener.close();
  }

  private void serve(PacketSocket client) {
    try (client) {
      Optional<byte[]> first = client.receive();
      if (first.isPresent()) {
        Hello hello = Hello.parseFrom(first.get());
        if (hello.getForCalls()) {
          relayCalls(client);
        } else {
          tokens.bearerOf(hello.getToken()).require(Role.READ);
          try (RecallPage recalls = hello.getHeedsRecalls() ? new RecallPage() : null) {
            attend(client, hello.getClientId(), Optional.ofNullable(recalls));
          }
        }
      }
    } catch (UncheckedIOException hungUp) {
      LOG.debug("A local client left before its answer: {}", hungUp.getMessage());
    } catch (InvalidProtocolBufferException | StoreException failure) {
      LOG.warn("Closed a local client's socket: {}", failure.getMessage());
    } finally {
      clients.remove(client);
    }
  }

  private void relayCalls(PacketSocket client) throws InvalidProtocolBufferException {
    client.send(self.toByteArray());
    for (var call = client.receive(); call.isPresent(); call = client.receive()) {
      client.send(relay.answer(LocalCall.parseFrom(call.get())).toByteArray());
    }
  }

  private void attend(PacketSocket client, String clientId, Optional<RecallPage> recalls) {
    Session session = ledger.beginLocal(clientId, recalls);
    try {
      client.send(
          self.toByteArray(),
          recalls.map(RecallPage::descriptor).orElse(PacketSocket.NO_DESCRIPTOR));
      for (var handle = client.receive(); handle.isPresent(); handle = client.receive()) {
        client.send(handle.get(), descriptorFor(handle.get()));
      }
    } finally {
      // When the volume itself hangs up, clients may still be copying, so nothing is reused.
      if (!closed) {
        ledger.end(session);
        clientGone.accept(clientId);
      }
    }
  }

  private int descriptorFor(byte[] handle) {
    return exporters.stream()
        .flatMapToInt(each -> each.descriptorFor(handle).stream())
        .findFirst()
        .orElseThrow(() -> StoreException.invalid("this volume gave out no such handle"));
  }

  @Override
  public void close() {
    closed = true;
    listener.shutDown();
    clients.forEach(PacketSocket::shutDown);
    path.toFile().delete();
  }
}
