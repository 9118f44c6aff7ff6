package io.torchstore.client;

import io.torchstore.client.TorchStoreException.Kind;
import io.torchstore.protocol.Limits;
import io.torchstore.protocol.StoreException;
import io.torchstore.protocol.access.Credentials;
import io.torchstore.transport.copy.Copier;
import java.time.Duration;
import java.util.UUID;
import java.util.function.Function;
import org.jspecify.annotations.Nullable;

/** The parts of a client that its calls share. They are freed when the last call has left. */
final class Connection {
  final String clientId = UUID.randomUUID().toString();
  final Meter meter = new Meter();
  final Workers workers = new Workers();
  final Copier copier = new Copier();
  final @Nullable Transport forced;
  final Controller controller;
  final Heartbeats heartbeats;
  final FailedPuts failedPuts;
  final Reports reports;
  final Blobs blobs;
  final HolderConnections links;
  final Routes routes;

  private final Users calls;

  Connection(
      String address, Credentials credentials, String storeName, @Nullable Transport forced) {
    this.forced = forced;
    controller = new Controller(address, credentials, storeName);
    heartbeats = new Heartbeats(controller);
    failedPuts = new FailedPuts(controller, heartbeats);
    reports = new Reports(controller::report);
    blobs = new Blobs(controller);
    routes = new Routes(forced, copier);
    links = new HolderConnections(controller, clientId, credentials, workers, reports);
    calls = new Users(this::free);
  }

  /** Whether so few bytes travel inside the call that would have leased them. */
  boolean goesInline(long sizeBytes, boolean onGpu) {
    return sizeBytes <= Limits.INLINE_BYTES
        && !onGpu
        && (forced == null || forced == Transport.GRPC);
  }

  /** Runs one call of the API, and words its failure. */
  <T> T run(String what, Duration timeout, Function<Call, T> work) {
    if (!calls.enter()) {
      throw cancelled(what, false);
    }
    var call = new Call(timeout, calls::isRetired);
    try {
      return work.apply(call);
    } catch (StoreException failure) {
      throw call.isCancelled()
          ? cancelled(what, call.touched)
          : failed(what, Kind.of(failure.code()), failure.getMessage(), call.touched);
    } catch (TorchStoreException refusal) {
      throw failed(what, refusal.kind(), String.valueOf(refusal.getMessage()), call.touched);
    } finally {
      calls.leave();
    }
  }

  private TorchStoreException cancelled(String what, boolean dirty) {
    String cause = calls.isRetired() ? "the client is closed" : "the thread was interrupted";
    return failed(what, Kind.CANCELLED, cause, dirty);
  }

  private static TorchStoreException failed(String what, Kind kind, String cause, boolean dirty) {
    return new TorchStoreException(kind, "cannot %s: %s".formatted(what, cause), dirty);
  }

  void close() {
    calls.retire();
    controller.endWaits();
  }

  private void free() {
    heartbeats.close();
    workers.close();
    reports.close();
    controller.close();
    links.close();
    copier.close();
  }
}
