package io.torchstore.client;

import io.torchstore.transport.registry.Transports;
import java.util.Locale;

/** A way that bytes move between a volume and tensors. */
public enum Transport {
  /** Maps the GPU memory of a volume on this host. */
  CUDA_IPC,
  /** Maps the host memory of a volume whose Unix socket this process can reach. */
  SHM,
  /** One-sided reads, by RDMA where there is a device for it. */
  UCX,
  /** Parallel plain sockets. */
  TCP,
  /** Inside gRPC messages: for small values, and the last resort. */
  GRPC;

  /** The reverse of {@link #toString}. */
  static Transport named(String name) {
    return valueOf(name.toUpperCase(Locale.ROOT).replace('-', '_'));
  }

  boolean maps() {
    return Transports.maps(toString());
  }

  /** As {@code TORCHSTORE_TRANSPORT} spells it. */
  @Override
  public String toString() {
    return name().toLowerCase(Locale.ROOT).replace('_', '-');
  }
}
