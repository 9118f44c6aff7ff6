package io.torchstore.transport.cuda;

import static java.lang.foreign.ValueLayout.JAVA_BYTE;
import static java.lang.foreign.ValueLayout.JAVA_INT;

import java.lang.foreign.Arena;
import java.lang.foreign.MemorySegment;
import java.util.ArrayDeque;
import java.util.Deque;

/**
 * An allocation of CUDA's virtual memory management, mapped for one device. It is shared as a
 * descriptor, which unlike an IPC handle opens in any PID namespace. It is freed when the last
 * mapping and the last descriptor have gone.
 */
public final class VirtualMemory implements AutoCloseable {
  private static final int SUPPORTS_DESCRIPTORS = 103;
  private static final int SUPPORTS_RDMA = 110;
  private static final int PINNED = 1;
  private static final int AS_DESCRIPTOR = 1;
  private static final int ON_DEVICE = 1;
  private static final int READ_AND_WRITE = 3;

  /** In CUmemAllocationProp. */
  private static final int RDMA_FLAG_OFFSET = 25;

  private final Device device;
  private final long allocation;
  private final long sizeBytes;
  private final long address;
  private final Deque<Runnable> undoing = new ArrayDeque<>();

  private VirtualMemory(Device device, long allocation, long sizeBytes) {
    this.device = device;
    this.allocation = allocation;
    this.sizeBytes = sizeBytes;
    undoing.push(() -> device.undo("cuMemRelease", allocation));
    try (var arena = Arena.ofConfined()) {
      long start = device.result("cuMemAddressReserve", sizeBytes, 0, 0, 0);
      undoing.push(() -> device.undo("cuMemAddressFree", start, sizeBytes));
      device.call("cuMemMap", start, sizeBytes, 0, allocation, 0);
      undoing.push(() -> device.undo("cuMemUnmap", start, sizeBytes));
      MemorySegment access =
          arena.allocateFrom(JAVA_INT, ON_DEVICE, device.ordinal(), READ_AND_WRITE);
      device.call("cuMemSetAccess", start, sizeBytes, access.address(), 1);
      address = start;
    } catch (RuntimeException refused) {
      close();
      throw refused;
    }
  }

  public static boolean isSupportedBy(Device device) {
    return device.has(SUPPORTS_DESCRIPTORS);
  }

  /** The size is rounded up to the device's pages. A NIC can register it, where any can. */
  public static VirtualMemory allocate(Device device, long leastBytes) {
    try (var arena = Arena.ofConfined()) {
      MemorySegment properties =
          arena.allocateFrom(
              JAVA_INT, PINNED, AS_DESCRIPTOR, ON_DEVICE, device.ordinal(), 0, 0, 0, 0);
      properties.set(JAVA_BYTE, RDMA_FLAG_OFFSET, (byte) (device.has(SUPPORTS_RDMA) ? 1 : 0));
      long page = device.result("cuMemGetAllocationGranularity", properties.address(), 0);
      long sizeBytes = Math.ceilDiv(leastBytes, page) * page;
      long allocation = device.result("cuMemCreate", sizeBytes, properties.address(), 0);
      return new VirtualMemory(device, allocation, sizeBytes);
    }
  }

  /** It may lie on a peer of the device. The descriptor stays the caller's. */
  public static VirtualMemory map(Device device, int descriptor, long sizeBytes) {
    long allocation = device.result("cuMemImportFromShareableHandle", descriptor, AS_DESCRIPTOR);
    return new VirtualMemory(device, allocation, sizeBytes);
  }

  public long address() {
    return address;
  }

  public long sizeBytes() {
    return sizeBytes;
  }

  /** The caller owns it. */
  public int newDescriptor() {
    return (int) device.result("cuMemExportToShareableHandle", allocation, AS_DESCRIPTOR, 0);
  }

  @Override
  public void close() {
    while (!undoing.isEmpty()) {
      undoing.pop().run();
    }
  }
}
