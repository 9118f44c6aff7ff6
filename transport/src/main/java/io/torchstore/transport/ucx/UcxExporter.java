package io.torchstore.transport.ucx;

import com.google.common.collect.Interner;
import com.google.common.collect.Interners;
import com.google.protobuf.ByteString;
import io.torchstore.protocol.StoreException;
import io.torchstore.transport.Exporter;
import io.torchstore.transport.memory.Gpu;
import io.torchstore.transport.memory.GpuMemory;
import io.torchstore.transport.memory.HostMemory;
import io.torchstore.transport.memory.Memory;
import io.torchstore.transport.memory.Runs;
import io.torchstore.transport.memory.Spans;
import java.net.InetAddress;
import java.time.Duration;
import java.util.List;
import java.util.Map;
import java.util.concurrent.ConcurrentHashMap;
import java.util.function.BiFunction;
import org.jspecify.annotations.Nullable;

/**
 * The holder's end of the ucx transport. Owns the registrations of a volume's arenas, which must
 * stay mapped for as long as the process runs. UCX starts when the first is needed.
 */
final class UcxExporter implements Exporter {
  private static final Duration PATIENCE = Duration.ofSeconds(30);

  /**
   * @param whole has no registration if this is GPU memory that UCX cannot reach
   */
  private record Served(Worker worker, Local whole) {}

  /** An empty port stands for all. */
  private record Rail(Memory memory, String port) {}

  private final BiFunction<@Nullable Gpu, String, Worker> workers;
  private final Duration patience;
  private final Map<Rail, Served> arenas = new ConcurrentHashMap<>();
  private final Interner<ByteString> remotes = Interners.newWeakInterner();

  /** {@code host} is where the volume's clients find it. */
  UcxExporter(InetAddress host, boolean mayUseTcp) {
    this(
        (gpu, port) -> {
          if (!mayUseTcp && !Workers.hasRdma()) {
            throw Library.unavailable("there is no RDMA device, and UCX's TCP port has no TLS");
          }
          return Workers.choose(host.getHostAddress(), true, gpu, port);
        },
        PATIENCE);
  }

  UcxExporter(BiFunction<@Nullable Gpu, String, Worker> workers, Duration patience) {
    this.workers = workers;
    this.patience = patience;
  }

  @Override
  public ByteString export(Memory memory) {
    return export(memory, "");
  }

  @Override
  public ByteString export(Memory memory, String port) {
    Registration registration = served(memory, port).whole.lasting();
    return registration == null ? ByteString.EMPTY : registration.handle().toByteString();
  }

  @Override
  public void expectPulls(Memory memory) {
    try {
      if (Workers.hasRdma()) {
        var _ = served(memory, "");
      }
    } catch (StoreException _) {
      // Each chunk is then registered for its own get.
    }
  }

  private Served served(Memory memory, String wanted) {
    // A GPU has only its nearest port.
    String port = memory instanceof HostMemory && Workers.isOneOfSeveral(wanted) ? wanted : "";
    try {
      return arenas.computeIfAbsent(
          new Rail(memory, port),
          _ ->
              switch (memory) {
                case GpuMemory onGpu -> serve(onGpu);
                case HostMemory onHost ->
                    registered(workers.apply(null, port), Local.of(onHost.bytes()));
                default -> throw StoreException.invalid("the piece is not in memory");
              });
    } catch (StoreException refusal) {
      throw Library.unavailable("on the volume, " + refusal.getMessage());
    }
  }

  private Served serve(GpuMemory memory) {
    Worker worker = workers.apply(memory.gpu(), "");
    var bare = new Local(memory.allocation().address(), memory.sizeBytes(), true, null);
    try {
      return worker.reachesGpu() ? registered(worker, bare) : new Served(worker, bare);
    } catch (StoreException _) {
      // The NIC may not reach the GPU, or the GPU's window for other devices may be too small for
      // it.
      return new Served(worker, bare);
    }
  }

  private static Served registered(Worker worker, Local bare) {
    Registration registration = worker.register(bare, true);
    return new Served(
        worker, new Local(bare.address(), bare.sizeBytes(), bare.onGpu(), registration));
  }

  @Override
  public void transfer(Spans piece, Runs runs, boolean write, ByteString remote) {
    if (runs.sizeBytes() == 0) {
      return;
    }
    String port = Worker.parsed(remote).getPort();
    Worker worker = served(piece.spans().getFirst().memory(), port).worker;
    // A call that is repeated after a lost connection must not overtake its first attempt, which
    // would then go on after the client has moved on.
    synchronized (remotes.intern(remote)) {
      Remote client = worker.reach(remote);
      try {
        new Transfer(worker, client, write, patience, memory -> served(memory, port).whole)
            .run(piece, runs);
      } finally {
        worker.forget(client);
      }
    }
  }

  @Override
  public void close() {
    for (Rail rail : List.copyOf(arenas.keySet())) {
      Served served = arenas.remove(rail);
      Registration registration = served == null ? null : served.whole.lasting();
      if (registration != null) {
        registration.close();
      }
    }
  }
}
