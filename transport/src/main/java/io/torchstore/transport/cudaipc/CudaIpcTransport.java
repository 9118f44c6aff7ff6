package io.torchstore.transport.cudaipc;

import io.torchstore.transport.Exporter;
import io.torchstore.transport.Route;
import io.torchstore.transport.Transport;
import io.torchstore.transport.VolumeContext;
import io.torchstore.transport.copy.Copier;
import io.torchstore.transport.local.VolumeSocket;

/** Maps the GPU memory of a volume on this host. */
public final class CudaIpcTransport implements Transport {
  static final String NAME = "cuda-ipc";

  @Override
  public String name() {
    return NAME;
  }

  @Override
  public boolean suits(boolean onGpu, boolean isNear, boolean bothHaveRdma) {
    return isNear && onGpu;
  }

  @Override
  public Route route(VolumeSocket socket, Copier copier) {
    return new CudaIpcRoute(socket, copier);
  }

  @Override
  public Exporter serve(VolumeContext volumes) {
    return new CudaIpcExporter();
  }
}
