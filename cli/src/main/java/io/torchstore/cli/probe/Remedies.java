package io.torchstore.cli.probe;

import io.torchstore.client.Transport;
import io.torchstore.transport.cuda.Device;

/** What each transport needs. */
final class Remedies {
  private static final String LOCAL =
      " The command must run on that volume's host and as its user. In a container, mount the"
          + " folder of the volume's Unix socket at the same path.";

  private static final String TRUSTED =
      " A read token gets it only from services with --trust-readers, which lets readers write.";

  private Remedies() {}

  static String of(Transport transport) {
    return switch (transport) {
      case CUDA_IPC ->
          Device.visible().isEmpty()
              ? "This process sees no GPU. It needs an NVIDIA driver and a GPU in"
                  + " CUDA_VISIBLE_DEVICES, on which a volume has --gpu-memory."
              : "Start a volume with --gpu-memory on a GPU that this process sees."
                  + LOCAL
                  + TRUSTED;
      case SHM -> "Start a volume on this host." + LOCAL;
      case UCX ->
          "Install UCX 1.13 or later (on Debian, libucx0) here and on the volumes' hosts."
              + " UCX_TLS and UCX_NET_DEVICES, if set, must name a network that both ends have."
              + " With TLS, both need an RDMA device."
              + TRUSTED;
      case TCP ->
          "Let this host reach each volume's --data-port and --port, at the address that it gives"
              + " with --advertise.";
      case GRPC ->
          "Let this host reach each volume's --port, at the address that it gives with --advertise.";
    };
  }
}
