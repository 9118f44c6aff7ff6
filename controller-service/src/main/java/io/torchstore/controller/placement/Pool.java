package io.torchstore.controller.placement;

/** One volume's memory on the host, where {@code gpu} is empty, or on one GPU. */
public record Pool(String volume, String gpu) {
  public boolean onGpu() {
    return !gpu.isEmpty();
  }

  @Override
  public String toString() {
    return onGpu() ? "volume %s on GPU %s".formatted(volume, gpu) : "volume " + volume;
  }
}
