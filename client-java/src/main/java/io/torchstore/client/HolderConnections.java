package io.torchstore.client;

import io.torchstore.protocol.access.Credentials;
import io.torchstore.wire.StoreInfo;
import io.torchstore.wire.VolumeInfo;
import java.time.Duration;
import java.util.ArrayList;
import java.util.Comparator;
import java.util.LinkedHashMap;
import java.util.List;
import org.jspecify.annotations.Nullable;

/** Owns a client's links to holders, and knows which volumes are local. */
final class HolderConnections implements AutoCloseable {
  /** Writers that offer their tensors come and go, and each is a holder. */
  private static final int MOST_LINKS = 4096;

  private static final Duration RECOUNT = Duration.ofSeconds(10);

  private record LocalVolumes(String storeId, long takenNanos, List<HolderConnection> local) {}

  private final Controller controller;
  private final String clientId;
  private final Credentials credentials;
  private final Workers workers;
  private final Reports reports;
  private final LinkedHashMap<String, HolderConnection> byId = new LinkedHashMap<>();
  private volatile @Nullable LocalVolumes localVolumes;

  HolderConnections(
      Controller controller,
      String clientId,
      Credentials credentials,
      Workers workers,
      Reports reports) {
    this.controller = controller;
    this.clientId = clientId;
    this.credentials = credentials;
    this.workers = workers;
    this.reports = reports;
  }

  synchronized HolderConnection to(VolumeInfo volume) {
    HolderConnection link = byId.remove(volume.getRef().getId());
    if (link == null || link.isRetired() || !link.info().getRef().equals(volume.getRef())) {
      if (link != null) {
        link.retire();
      }
      link = new HolderConnection(volume, clientId, credentials, workers, reports);
    }
    byId.put(volume.getRef().getId(), link);
    if (byId.size() > MOST_LINKS) {
      byId.pollFirstEntry().getValue().retire();
    }
    return link;
  }

  /** The volumes whose Unix socket this process holds, by id. */
  List<HolderConnection> local(Call call) {
    LocalVolumes known = localVolumes;
    if (known != null
        && known.storeId.equals(controller.storeId())
        && System.nanoTime() - known.takenNanos < RECOUNT.toNanos()
        && known.local.stream().noneMatch(HolderConnection::isRetired)) {
      return known.local;
    }
    StoreInfo store = controller.describe(call);
    var local = new ArrayList<>(store.getVolumesList().stream().map(this::to).toList());
    local.removeIf(link -> !link.isLocal(call));
    local.sort(Comparator.comparing(HolderConnection::id));
    if (store.getVolumesCount() > 0) {
      localVolumes = new LocalVolumes(store.getStoreId(), System.nanoTime(), local);
    }
    return local;
  }

  @Override
  public synchronized void close() {
    byId.values().forEach(HolderConnection::retire);
  }
}
