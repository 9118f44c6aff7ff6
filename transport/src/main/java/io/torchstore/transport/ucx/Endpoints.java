package io.torchstore.transport.ucx;

import com.google.protobuf.ByteString;
import io.torchstore.protocol.StoreException;
import io.torchstore.wire.ErrorCode;
import io.torchstore.wire.UcxHandle;
import java.time.Duration;
import java.util.Comparator;
import java.util.HashMap;
import java.util.HashSet;
import java.util.List;
import java.util.Map;
import java.util.Set;
import org.openucx.jucx.ucp.UcpWorker;

/**
 * A worker's endpoints, which the calling {@link Loop} owns. One is kept while some of its peer's
 * memory is known, and after that until it is idle or must make way.
 */
final class Endpoints {
  private final Wire wire;
  private final UcpWorker worker;
  private final int limit;
  private final Map<ByteString, Endpoint> byAddress = new HashMap<>();
  private final Set<ByteString> busy = new HashSet<>();

  Endpoints(Wire wire, UcpWorker worker, int limit) {
    this.wire = wire;
    this.worker = worker;
    this.limit = limit;
  }

  Remote reach(UcxHandle handle) {
    ByteString address = handle.getWorker();
    if (!byAddress.containsKey(address) && byAddress.size() >= limit) {
      drop(
          unused().stream()
              .min(Comparator.comparingLong(each -> each.getValue().heardNanos))
              .orElseThrow(() ->
                  new StoreException(
                      ErrorCode.UNAVAILABLE,
                      "UCX is busy with %d other peers".formatted(limit),
                      StoreException.BRIEFLY)));
    }
    Endpoint peer =
        byAddress.computeIfAbsent(
            address, _ -> new Endpoint(wire, worker, address, () -> busy.add(address)));
    peer.remotes++;
    return new Remote(handle, peer);
  }

  void forget(Remote remote) {
    remote.forgetKey();
    remote.peer.remotes--;
    busy.add(remote.handle.getWorker());
  }

  void submit(Remote remote, Batch batch) {
    remote.peer.batches.add(batch);
    busy.add(remote.handle.getWorker());
  }

  /** Returns whether there may be more to do before the next event. */
  boolean advance() {
    boolean changed = false;
    for (ByteString address : List.copyOf(busy)) {
      Endpoint peer = byAddress.get(address);
      changed |= peer != null && peer.advance();
      if (peer == null || peer.isAtRest()) {
        busy.remove(address);
        if (peer != null && peer.remotes == 0 && !peer.isOpen()) {
          byAddress.remove(address);
        }
      }
    }
    return changed;
  }

  void dropIdle(Duration idle) {
    unused().stream()
        .filter(each -> System.nanoTime() - each.getValue().heardNanos > idle.toNanos())
        .forEach(this::drop);
  }

  int count() {
    return byAddress.size();
  }

  private List<Map.Entry<ByteString, Endpoint>> unused() {
    return byAddress.entrySet().stream()
        .filter(each -> each.getValue().remotes == 0 && each.getValue().isAtRest())
        .map(Map.Entry::copyOf)
        .toList();
  }

  private void drop(Map.Entry<ByteString, Endpoint> entry) {
    byAddress.remove(entry.getKey());
    entry.getValue().close();
  }
}
