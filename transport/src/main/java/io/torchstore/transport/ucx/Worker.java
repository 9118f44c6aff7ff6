package io.torchstore.transport.ucx;

import static java.util.concurrent.TimeUnit.MILLISECONDS;
import static org.openucx.jucx.ucs.UcsConstants.MEMORY_TYPE.UCS_MEMORY_TYPE_CUDA;
import static org.openucx.jucx.ucs.UcsConstants.MEMORY_TYPE.isMemTypeSupported;

import com.google.common.util.concurrent.Uninterruptibles;
import com.google.protobuf.ByteString;
import com.google.protobuf.InvalidProtocolBufferException;
import io.torchstore.protocol.StoreException;
import io.torchstore.transport.memory.Gpu;
import io.torchstore.wire.ErrorCode;
import io.torchstore.wire.UcxHandle;
import java.time.Duration;
import java.util.ArrayList;
import java.util.List;
import java.util.Map;
import java.util.NavigableMap;
import java.util.concurrent.ConcurrentSkipListMap;
import java.util.function.BooleanSupplier;
import java.util.function.Consumer;
import org.jspecify.annotations.Nullable;
import org.openucx.jucx.ucp.UcpContext;
import org.openucx.jucx.ucp.UcpParams;

/**
 * UCX on some devices, for any thread. It has one UCP worker that serves peers and one that calls
 * them, since UCX would pair the endpoints of two that call each other, and close both with one. It
 * lasts as long as the process: closing a worker can wait for ever on a frozen peer.
 */
final class Worker {
  private static final long CHECK_MILLIS = 50;
  private static final int MOST_RAILS = 8;

  /** Gets from or puts to an offset of a peer's memory. */
  record Move(Remote remote, long offset, Local local) {}

  /**
   * @param gpu whose memory the devices can reach, if any
   */
  record Choice(String devices, boolean hasRdma, @Nullable Gpu gpu) {}

  private final boolean hasRdma;
  private final boolean reachesGpu;
  private final Loop server;
  private final Loop caller;
  private final Wire wire;
  private final Endpoints peers;
  private final NavigableMap<Long, Local> lasting = new ConcurrentSkipListMap<>();

  Worker(Choice choice, int mostPeers, Duration idle) {
    hasRdma = choice.hasRdma;
    UcpContext context = Library.start("start on " + choice.devices, () -> contextFor(choice));
    // Before 1.16, gets and puts took all memory for the host's.
    reachesGpu =
        choice.gpu != null
            && Library.version() >= 116
            && isMemTypeSupported(context.getMemoryTypesMask(), UCS_MEMORY_TYPE_CUDA);
    server = new Loop(context);
    caller = new Loop(context);
    Messages messages = hasRdma ? null : new Messages(server, caller);
    wire =
        messages == null
            ? new Verbs(
                context, server.address(), choice.devices.contains(",") ? "" : choice.devices)
            : messages;
    var known = new Endpoints(wire, caller.worker(), mostPeers);
    peers = known;
    if (choice.gpu != null) {
      server.post(choice.gpu::bind);
      caller.post(choice.gpu::bind);
    }
    server.start("ucx-server", tidying(messages == null ? null : messages.answers, () -> false));
    caller.start(
        "ucx-caller", tidying(messages == null ? null : messages.questions, known::advance));
    Thread.ofVirtual().name("ucx-idle").start(() -> dropIdlePeers(idle));
  }

  private static UcpContext contextFor(Choice choice) {
    var params = new UcpParams().requestWakeupFeature().setMtWorkersShared(true);
    // Shared memory and CUDA IPC have transports of their own.
    String withRdma = choice.gpu == null ? "^sm,self,cuda" : "^sm,self,cuda_ipc,gdr_copy";
    unlessSet(params, "TLS", choice.hasRdma ? withRdma : "tcp");
    unlessSet(params, "NET_DEVICES", choice.devices);
    // A connection would begin on the keepalive's lane, and giving up on it there fails an
    // assertion (openucx/ucx#8175).
    if (choice.hasRdma && Library.version() < 114) {
      unlessSet(params, "KEEPALIVE_INTERVAL", "inf");
    }
    // By default a get takes one port.
    long ports = choice.devices.chars().filter(letter -> letter == ',').count() + 1;
    if (choice.hasRdma && ports > 1) {
      unlessSet(params, "MAX_RMA_RAILS", Long.toString(Math.min(ports, MOST_RAILS)));
    }
    return new UcpContext(choice.hasRdma ? params.requestRmaFeature() : params.requestAmFeature());
  }

  /** The user's own variable wins. */
  private static void unlessSet(UcpParams params, String name, String value) {
    if (System.getenv("UCX_" + name) == null) {
      params.setConfig(name, value);
    }
  }

  private static BooleanSupplier tidying(@Nullable Outbox outbox, BooleanSupplier step) {
    return () -> {
      boolean changed = step.getAsBoolean();
      if (outbox != null) {
        outbox.tidy();
      }
      return changed;
    };
  }

  private void dropIdlePeers(Duration idle) {
    while (true) {
      Uninterruptibles.sleepUninterruptibly(idle.toMillis() / 2, MILLISECONDS);
      caller.post(() -> peers.dropIdle(idle));
    }
  }

  /** Whether it uses the memory of its GPU in place. */
  boolean reachesGpu() {
    return reachesGpu;
  }

  /** {@code lasts} promises that the memory stays mapped even after the registration. */
  Registration register(Local memory, boolean lasts) {
    if (memory.onGpu()) {
      return server.call(() -> wire.register(memory, lasts)); // That thread has the GPU's context.
    }
    Registration made = wire.register(memory, lasts);
    if (!lasts) {
      return made;
    }
    lasting.put(memory.address(), new Local(memory.address(), memory.sizeBytes(), false, made));
    return new Registration(
        made.handle(),
        made.memory(),
        () -> {
          lasting.remove(memory.address());
          made.close();
        });
  }

  /**
   * Lends host memory with a registration that covers it: a lasting one, or else its own. UCX would
   * make one for each operation, on the thread that all transfers wait for.
   */
  void withRegistered(Local bare, Consumer<Local> use) {
    Map.Entry<Long, Local> before = lasting.floorEntry(bare.address());
    if (before != null
        && bare.address() + bare.sizeBytes() <= before.getKey() + before.getValue().sizeBytes()) {
      use.accept(before.getValue().slice(bare.address() - before.getKey(), bare.sizeBytes()));
    } else if (!hasRdma) {
      use.accept(bare);
    } else {
      try (Registration own = register(bare, false)) {
        use.accept(new Local(bare.address(), bare.sizeBytes(), false, own));
      }
    }
  }

  static UcxHandle parsed(ByteString packed) {
    try {
      return UcxHandle.parseFrom(packed);
    } catch (InvalidProtocolBufferException _) {
      return UcxHandle.getDefaultInstance();
    }
  }

  /** Sends nothing yet. What it gives must be handed to {@link #forget}. */
  Remote reach(ByteString packed) {
    UcxHandle handle = parsed(packed);
    if (handle.getWorker().isEmpty()) {
      throw StoreException.invalid("that is no handle of ucx");
    }
    if (hasRdma ? handle.getKey().isEmpty() : handle.getTicket() == 0) {
      throw Library.unavailable("only one end has an RDMA device for UCX");
    }
    int theirs = handle.getVersion();
    if (theirs != 0 && theirs != Library.version() && Math.min(theirs, Library.version()) < 116) {
      // The older would fail an assertion, and abort its process.
      throw Library.unavailable(
          "without RDMA, a UCX before 1.16 needs the same version at the other end");
    }
    return caller.call(() -> peers.reach(handle));
  }

  /** No move may be using it. */
  void forget(Remote remote) {
    caller.post(() -> peers.forget(remote));
  }

  int peerCount() {
    return caller.call(peers::count);
  }

  /**
   * Makes moves with one peer, and returns when their bytes have landed. Once it throws, nothing
   * writes to this process's memory.
   *
   * @throws StoreException UNAVAILABLE if the peer is lost or silent, or the caller gives up
   */
  void move(boolean puts, List<Move> moves, Duration patience, BooleanSupplier isGivenUp) {
    if (moves.isEmpty()) {
      return;
    }
    Remote first = moves.getFirst().remote;
    var batch = new Batch(steps(puts, moves));
    long began = System.nanoTime();
    caller.post(() -> peers.submit(first, batch));
    while (!Uninterruptibles.awaitUninterruptibly(batch.ended, CHECK_MILLIS, MILLISECONDS)) {
      long now = System.nanoTime();
      boolean isSilent = Math.min(now - began, now - first.peer.heardNanos) > patience.toNanos();
      if (isSilent || Thread.currentThread().isInterrupted() || isGivenUp.getAsBoolean()) {
        String cause =
            isSilent
                ? "the peer's UCX has been silent for %d ms".formatted(patience.toMillis())
                : "the copy was given up";
        caller.post(() -> batch.fail(new StoreException(ErrorCode.UNAVAILABLE, cause)));
      }
    }
    StoreException error = batch.error();
    if (error != null) {
      throw error;
    }
  }

  private List<Batch.Step> steps(boolean puts, List<Move> moves) {
    var steps = new ArrayList<Batch.Step>();
    for (Move move : moves) {
      UcxHandle there = move.remote.handle;
      long size = move.local.sizeBytes();
      if (move.offset < 0
          || move.offset > there.getSizeBytes() - size
          || there.getSizeBytes() < 0) {
        throw StoreException.invalid("a copy reaches outside the memory that the peer registered");
      }
      for (long done = 0; done < size; done += wire.operationBytes()) {
        Local part = move.local.slice(done, Math.min(wire.operationBytes(), size - done));
        steps.add(
            new Batch.Step(move.remote, new Wire.Operation(puts, there, move.offset + done, part)));
      }
    }
    return steps;
  }
}
