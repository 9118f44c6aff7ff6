package io.torchstore.transport;

import io.torchstore.transport.copy.Copier;
import io.torchstore.transport.local.VolumeSocket;
import io.torchstore.transport.remote.Leased;

/** One way to move bytes. It has no state of its own, and is listed in {@code Transports}. */
public interface Transport {
  /** As users spell it in TORCHSTORE_TRANSPORT. */
  String name();

  /** Whether it reaches a piece that stays on a volume's disk. */
  default boolean readsFiles() {
    return false;
  }

  /** Whether it reaches a writer's own tensors. */
  default boolean readsOffers() {
    return false;
  }

  /** Whether it is tried without being forced. {@code isNear} if the holder is on this host. */
  default boolean suits(boolean onGpu, boolean isNear, boolean bothHaveRdma) {
    return true;
  }

  /** What keeps it below its speed for a piece that it has just read, or nothing. */
  default String handicap(Leased piece) {
    return "";
  }

  /** Its end in a client, for one holder. */
  Route route(VolumeSocket socket, Copier copier);

  /** Starts its end in a process of volumes. */
  Exporter serve(VolumeContext volumes);
}
