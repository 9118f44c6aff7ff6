package io.torchstore.transport.copy;

import io.torchstore.protocol.plan.Copy;
import io.torchstore.transport.cuda.Device;
import java.lang.foreign.MemorySegment;
import java.util.List;
import org.jspecify.annotations.Nullable;

/** Host memory that is pinned when a GPU first needs it. */
public final class Pinnable {
  private final MemorySegment bytes;
  private @Nullable Device pinnedBy;

  public Pinnable(MemorySegment bytes) {
    this.bytes = bytes;
  }

  public MemorySegment bytes() {
    return bytes;
  }

  public synchronized void pin(Device device) {
    if (pinnedBy == null) {
      device.pin(bytes);
      pinnedBy = device;
    }
  }

  /** Pins it if any of the copies is on a GPU. */
  public void pinFor(List<Copy> copies) {
    copies.stream()
        .filter(copy -> !copy.block().onHost())
        .findFirst()
        .ifPresent(copy -> pin(Device.at(copy.block().device())));
  }

  /** Must come before the memory is freed. */
  public synchronized void unpin() {
    if (pinnedBy != null) {
      pinnedBy.unpin(bytes);
      pinnedBy = null;
    }
  }
}
