package io.torchstore.transport.copy;

import static java.lang.foreign.ValueLayout.JAVA_BYTE;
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

/** One GPU as a client uses it: in its primary context, which is made on first use. */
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
  private final Supplier<Long> context;
  private final Launcher launcher = new Launcher(this);

  private Device(int ordinal) {
    this.ordinal = ordinal;
    long device = Driver.result(Driver::call, "cuDeviceGet", ordinal);
    try (var arena = Arena.ofConfined()) {
      MemorySegment id = arena.allocate(UUID_BYTES);
      Driver.call("cuDeviceGetUuid_v2", id.address(), device);
      uuid = HexFormat.of().formatHex(id.toArray(JAVA_BYTE));
    }
    context =
        Suppliers.memoize(() -> Driver.result(Driver::call, "cuDevicePrimaryCtxRetain", device));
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

  Launcher launcher() {
    return launcher;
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

  /** Maps another process's allocation, which may be on a peer of this device. */
  public long openHandle(byte[] handle) {
    return Driver.openHandle(context(), handle);
  }

  public void closeHandle(long address) {
    undo("cuIpcCloseMemHandle", address);
  }

  /** Lets every GPU reach host memory at full speed, and at the same address. */
  void pin(MemorySegment bytes) {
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

  void unpin(MemorySegment bytes) {
    undo("cuMemHostUnregister", bytes.address());
  }

  private void undo(String name, long what) {
    try {
      call(name, what);
    } catch (StoreException _) {
      // Only a ruined context refuses, and the call that it ruined has said so.
    }
  }
}
