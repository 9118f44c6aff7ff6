package io.torchstore.transport.ucx;

import com.google.protobuf.ByteString;
import io.torchstore.protocol.StoreException;
import java.util.Queue;
import java.util.concurrent.CompletableFuture;
import java.util.concurrent.ConcurrentLinkedQueue;
import java.util.function.BooleanSupplier;
import java.util.function.Supplier;
import org.openucx.jucx.ucp.UcpContext;
import org.openucx.jucx.ucp.UcpWorker;
import org.openucx.jucx.ucp.UcpWorkerParams;

/** A UCP worker, and the thread that makes all calls on it. That sleeps when there are none. */
final class Loop {
  private static final System.Logger LOG = System.getLogger(Loop.class.getName());

  private final UcpWorker worker;
  private final ByteString address;
  private final Queue<Runnable> tasks = new ConcurrentLinkedQueue<>();

  Loop(UcpContext context) {
    // It is made on another thread than the one that uses it.
    var params = new UcpWorkerParams().requestThreadSafety();
    worker = Library.start("open its devices", () -> context.newWorker(params));
    address = ByteString.copyFrom(worker.getAddress());
  }

  UcpWorker worker() {
    return worker;
  }

  ByteString address() {
    return address;
  }

  /** {@code step} follows each round of progress, and says whether it did anything. */
  void start(String name, BooleanSupplier step) {
    Thread.ofPlatform().name(name).daemon().start(() -> run(step));
  }

  void post(Runnable task) {
    tasks.add(task);
    worker.signal();
  }

  <T> T call(Supplier<T> task) {
    return StoreException.join(CompletableFuture.supplyAsync(task, this::post));
  }

  private void run(BooleanSupplier step) {
    while (true) {
      try {
        for (Runnable task = tasks.poll(); task != null; task = tasks.poll()) {
          task.run();
        }
        int events = worker.progress();
        if (!step.getAsBoolean() && events == 0) {
          worker.waitForEvents();
        }
      } catch (Exception unexpected) {
        LOG.log(System.Logger.Level.ERROR, "UCX failed", unexpected);
      }
    }
  }
}
