package io.torchstore.transport.cuda;

import static java.lang.foreign.ValueLayout.JAVA_BYTE;
import static java.lang.foreign.ValueLayout.JAVA_INT;
import static java.util.Objects.requireNonNull;

import com.google.common.base.Supplier;
import com.google.common.base.Suppliers;
import io.torchstore.protocol.StoreException;
import io.torchstore.wire.ErrorCode;
import java.lang.foreign.Arena;
import java.lang.foreign.MemorySegment;
import java.util.HexFormat;
import java.util.List;
import java.util.Optional;
import java.util.concurrent.locks.LockSupport;
import java.util.stream.IntStream;

/** One GPU, in its primary context. That is made on first use, and takes some of its memory. */
public final class Device {
  private static final int UUID_BYTES = 16;
  private static final long REGISTER_PORTABLE_AND_MAPPED = 0x1 | 0x2;
  private static final int REGISTER_READ_ONLY = 8;
  private static final long ATTRIBUTE_DEVICE_ORDINAL = 9;
  private static final long EVENT_DISABLE_TIMING = 0x2;
  private static final long POLL_NANOS = 20_000;

  private record Found(List<Device> devices, String whyNone) {}

  private static final Supplier<Found> FOUND = Suppliers.memoize(Device::find);

  private final int ordinal;
  private final String uuid;
  private final long handle;
  private final Supplier<Long> context;

  private Device(int ordinal) {
    this.ordinal = ordinal;
    handle = Driver.result(Driver::call, "cuDeviceGet", ordinal);
    try (var arena = Arena.ofConfined()) {
      MemorySegment id = arena.allocate(UUID_BYTES);
      Driver.call("cuDeviceGetUuid_v2", id.address(), handle);
      uuid = HexFormat.of().formatHex(id.toArray(JAVA_BYTE));
    }
    context =
        Suppliers.memoize(() -> Driver.result(Driver::call, "cuDevicePrimaryCtxRetain", handle));
  }

  private static Found find() {
    try {
      Driver.call("cuInit", 0);
      int count = (int) Driver.result(Driver::call, "cuDeviceGetCount");
      return new Found(
          IntStream.range(0, count).mapToObj(Device::new).toList(), "it sees " + count);
    } catch (IllegalArgumentException noLibrary) {
      return new Found(List.of(), "it has no CUDA driver");
    } catch (StoreException refused) {
      return new Found(List.of(), refused.getMessage());
    }
  }

  /** The devices that CUDA shows this process, by ordinal. Without a driver there are none. */
  public static List<Device> visible() {
    return requireNonNull(FOUND.get()).devices;
  }

  public static Device at(int ordinal) {
    if (ordinal >= visible().size()) {
      throw StoreException.invalid(
          "this process cannot use GPU %d: %s"
              .formatted(ordinal, requireNonNull(FOUND.get()).whyNone));
    }
    return visible().get(ordinal);
  }

  public static Optional<Device> withUuid(String uuid) {
    return visible().stream().filter(device -> device.uuid.equals(uuid)).findFirst();
  }

  public static boolean isAnyInUse() {
    return visible().stream().anyMatch(Device::isInUse);
  }

  public int ordinal() {
    return ordinal;
  }

  /** In hexadecimal. Unlike an ordinal, it is the same in every process. */
  public String uuid() {
    return uuid;
  }

  private long context() {
    return requireNonNull(context.get());
  }

  /** Whether any part of this process has made its context. */
  public boolean isInUse() {
    try (var arena = Arena.ofConfined()) {
      MemorySegment active = arena.allocate(JAVA_INT);
      long flags = arena.allocate(JAVA_INT).address();
      Driver.call("cuDevicePrimaryCtxGetState", handle, flags, active.address());
      return active.get(JAVA_INT, 0) != 0;
    }
  }

  /** Whether it can map the other's memory. */
  public boolean reaches(Device other) {
    return other.ordinal == ordinal
        || Driver.result(Driver::call, "cuDeviceCanAccessPeer", handle, other.handle) != 0;
  }

  boolean has(int attribute) {
    return Driver.result(Driver::call, "cuDeviceGetAttribute", attribute, handle) != 0;
  }

  /** Makes a driver call in this device's context, and throws if it fails. */
  public void call(String name, long... arguments) {
    Driver.callIn(context(), name, arguments);
  }

  /** As {@link #call}, for a function whose first parameter receives its result. */
  public long result(String name, long... arguments) {
    return Driver.result(this::call, name, arguments);
  }

  /** Whether both ends of a range are its memory. A stray access would ruin the context. */
  public boolean owns(MemorySegment range) {
    try {
      for (long address : new long[] {range.address(), range.address() + range.byteSize() - 1}) {
        if (result("cuPointerGetAttribute", ATTRIBUTE_DEVICE_ORDINAL, address) != ordinal) {
          return false;
        }
      }
      return true;
    } catch (StoreException unknownAddress) {
      return false;
    }
  }

  /** Waits for what a stream has queued so far. {@code meanwhile} may throw to give up. */
  public void await(long stream, Runnable meanwhile) {
    long event = result("cuEventCreate", EVENT_DISABLE_TIMING);
    try {
      call("cuEventRecord", event, stream);
      while (!Driver.hasHappened(context(), event)) {
        meanwhile.run();
        LockSupport.parkNanos(POLL_NANOS);
      }
    } finally {
      undo("cuEventDestroy_v2", event);
    }
  }

  /** Lets every GPU reach host memory at full speed, and at the same address. */
  public void pin(MemorySegment bytes) {
    call(
        "cuMemHostRegister_v2",
        bytes.address(),
        bytes.byteSize(),
        REGISTER_PORTABLE_AND_MAPPED | (bytes.isReadOnly() ? REGISTER_READ_ONLY : 0));
    if (result("cuMemHostGetDevicePointer_v2", bytes.address(), 0) != bytes.address()) {
      unpin(bytes);
      throw new StoreException(
          ErrorCode.ERROR_CODE_UNSPECIFIED, "the GPU sees pinned memory at another address");
    }
  }

  public void unpin(MemorySegment bytes) {
    undo("cuMemHostUnregister", bytes.address());
  }

  void undo(String name, long... arguments) {
    try {
      call(name, arguments);
    } catch (StoreException _) {
      // Only a ruined context refuses, and the call that it ruined has said so.
    }
  }
}
