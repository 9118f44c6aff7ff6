package io.torchstore.transport.copy;

import static java.lang.foreign.ValueLayout.JAVA_LONG;
import static java.nio.charset.StandardCharsets.US_ASCII;
import static java.util.Objects.requireNonNull;

import com.google.common.base.Supplier;
import com.google.common.base.Suppliers;
import com.google.common.io.Resources;
import io.torchstore.protocol.plan.Copy;
import io.torchstore.transport.cuda.Device;
import java.io.IOException;
import java.io.UncheckedIOException;
import java.lang.foreign.Arena;
import java.lang.foreign.MemorySegment;
import java.util.ArrayList;
import java.util.List;
import java.util.Map;
import java.util.Queue;
import java.util.concurrent.ConcurrentHashMap;
import java.util.concurrent.ConcurrentLinkedQueue;

/** Runs placed copies on one GPU, in one launch of copy_table.cu. */
final class Launcher {
  private static final long STREAM_NON_BLOCKING = 1;
  private static final long LEAST_TABLE_BYTES = 64 << 10;

  /** Across PCIe the copy engines beat a kernel, once a copy is long enough to hide its launch. */
  private static final long DMA_BYTES = 1 << 20;

  /** A stream, with room on the device for its table. One thread uses it at a time. */
  private static final class CudaStream {
    long stream;
    long table;
    long tableBytes;
  }

  private static final Map<Device, Launcher> BY_DEVICE = new ConcurrentHashMap<>();

  private final Device device;
  private final Supplier<Long> kernel = Suppliers.memoize(this::load);
  private final Queue<CudaStream> idle = new ConcurrentLinkedQueue<>();

  private Launcher(Device device) {
    this.device = device;
  }

  static Launcher of(Device device) {
    return BY_DEVICE.computeIfAbsent(device, Launcher::new);
  }

  static String ptx() {
    try {
      return Resources.toString(Resources.getResource(Launcher.class, "copy_table.ptx"), US_ASCII);
    } catch (IOException unreadable) {
      throw new UncheckedIOException(unreadable);
    }
  }

  private long load() {
    try (var arena = Arena.ofConfined()) {
      long module = device.result("cuModuleLoadData", arena.allocateFrom(ptx()).address());
      return device.result(
          "cuModuleGetFunction", module, arena.allocateFrom("copy_table").address());
    }
  }

  /** Returns when the bytes have landed. One side of each copy may be pinned host memory. */
  void run(List<Copy> copies, boolean reading, boolean crossesBus) {
    CudaStream lent = borrow();
    try (var arena = Arena.ofConfined()) {
      try {
        var byKernel = new ArrayList<Copy>(copies.size());
        for (Copy copy : copies) {
          if (crossesBus && copy.isFlat() && copy.sizeBytes() >= DMA_BYTES) {
            long stored = copy.stored().start();
            long local = CopyTable.localAddress(copy);
            long target = reading ? local : stored;
            long source = reading ? stored : local;
            device.call("cuMemcpyAsync", target, source, copy.sizeBytes(), lent.stream);
          } else {
            byKernel.add(copy);
          }
        }
        if (!byKernel.isEmpty()) {
          launch(new CopyTable(byKernel, reading), lent, arena);
        }
      } finally {
        device.call("cuStreamSynchronize", lent.stream);
      }
    } finally {
      idle.add(lent);
    }
  }

  private CudaStream borrow() {
    CudaStream lent = idle.poll();
    if (lent == null) {
      lent = new CudaStream();
      lent.stream = device.result("cuStreamCreate", STREAM_NON_BLOCKING);
    }
    return lent;
  }

  private void launch(CopyTable table, CudaStream lent, Arena arena) {
    MemorySegment words = arena.allocateFrom(JAVA_LONG, table.words());
    if (words.byteSize() > lent.tableBytes) {
      long outgrown = lent.table;
      long sizeBytes = Math.max(2 * words.byteSize(), LEAST_TABLE_BYTES);
      lent.table = device.result("cuMemAlloc_v2", sizeBytes);
      lent.tableBytes = sizeBytes;
      if (outgrown != 0) {
        device.call("cuMemFree_v2", outgrown);
      }
    }
    device.call("cuMemcpyHtoDAsync_v2", lent.table, words.address(), words.byteSize(), lent.stream);
    long values = arena.allocateFrom(JAVA_LONG, lent.table, table.families()).address();
    long parameters = arena.allocateFrom(JAVA_LONG, values, values + Long.BYTES).address();
    long function = requireNonNull(kernel.get());
    long[] arguments = {
      function, table.tiles(), 1, 1, CopyTable.THREADS, 1, 1, 0, lent.stream, parameters, 0
    };
    device.call("cuLaunchKernel", arguments);
  }
}
