package io.torchstore.operator.admin;

import java.util.List;
import java.util.Optional;
import org.jspecify.annotations.Nullable;

/** What a store says of itself, in the shapes of its REST API. */
public record Report(Store store, List<Volume> volumes) {
  public record Store(
      String id,
      long keys,
      long openVersions,
      int volumesUp,
      long capacityBytes,
      long usedBytes,
      int replication,
      long piecesLost,
      List<Controller> controllers) {}

  public record Controller(String address, String state) {}

  public record Volume(
      String id,
      String state,
      @Nullable String obstacle,
      boolean rdma,
      long pieces,
      List<Pool> pools) {
    public boolean is(String wanted) {
      return state.equals(wanted);
    }

    public List<Pool> gpus() {
      return pools.stream().filter(pool -> pool.gpu() != null).toList();
    }
  }

  public record Pool(@Nullable String gpu, long capacityBytes, long usedBytes) {}

  public Optional<Volume> volume(String id) {
    return volumes.stream().filter(volume -> volume.id().equals(id)).findFirst();
  }

  /** A lone controller lists no group, and leads if it answers. */
  public String partOf(String address) {
    return store.controllers().isEmpty()
        ? "LEADER"
        : store.controllers().stream()
            .filter(each -> each.address().equals(address))
            .map(Controller::state)
            .findFirst()
            .orElse("AWAY");
  }

  public int members() {
    return Math.max(1, store.controllers().size());
  }

  public boolean isEmpty() {
    return store.keys() == 0 && store.openVersions() == 0;
  }
}
