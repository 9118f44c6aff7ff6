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
final class Links implements AutoCloseable {
  /** Writers that offer their tensors come and go, and each is a holder. */
  private static final int MOST_LINKS = 4096;

  private static final Duration RECOUNT = Duration.ofSeconds(10);

  private record Census(String storeId, long takenNanos, List<Link> local) {}

  private final Controller controller;
  private final String clientId;
  private final Credentials credentials;
  private final Workers workers;
  private final Reports reports;
  private final Users unfreed;
  private final LinkedHashMap<String, Link> byId = new LinkedHashMap<>();
  private volatile @Nullable Census census;

  /** {@code allFreed} runs after {@link #close}, once the last link has let go. */
  Links(
      Controller controller,
      String clientId,
      Credentials credentials,
      Workers workers,
      Reports reports,
      Runnable allFreed) {
    this.unfreed = new Users(allFreed);
    this.controller = controller;
    this.clientId = clientId;
    this.credentials = credentials;
    this.workers = workers;
    this.reports = reports;
  }

  synchronized Link to(VolumeInfo volume) {
    Link link = byId.remove(volume.getRef().getId());
    if (link == null || link.isRetired() || !link.info().getRef().equals(volume.getRef())) {
      if (link != null) {
        link.retire();
      }
      unfreed.enter();
      link = new Link(volume, clientId, credentials, workers, reports, unfreed::leave);
    }
    byId.put(volume.getRef().getId(), link);
    if (byId.size() > MOST_LINKS) {
      byId.pollFirstEntry().getValue().retire();
    }
    return link;
  }

  /** The volumes whose Unix socket this process holds, by id. */
  List<Link> local(Call call) {
    Census known = census;
    if (known != null
        && known.storeId.equals(controller.storeId())
        && System.nanoTime() - known.takenNanos < RECOUNT.toNanos()
        && known.local.stream().noneMatch(Link::isRetired)) {
      return known.local;
    }
    StoreInfo store = controller.describe(call);
    var local = new ArrayList<>(store.getVolumesList().stream().map(this::to).toList());
    local.removeIf(link -> !link.isLocal(call));
    local.sort(Comparator.comparing(Link::id));
    if (store.getVolumesCount() > 0) {
      census = new Census(store.getStoreId(), System.nanoTime(), local);
    }
    return local;
  }

  @Override
  public synchronized void close() {
    byId.values().forEach(Link::retire);
    unfreed.retire();
  }
}
