package io.torchstore.transport.probe;

import io.torchstore.protocol.Limits;
import io.torchstore.protocol.StoreException;
import io.torchstore.protocol.access.Credentials;
import io.torchstore.protocol.plan.Copy;
import io.torchstore.protocol.plan.Element;
import io.torchstore.transport.Route;
import io.torchstore.transport.Transport;
import io.torchstore.transport.copy.Copier;
import io.torchstore.transport.cuda.Device;
import io.torchstore.transport.local.VolumeSocket;
import io.torchstore.transport.registry.Transports;
import io.torchstore.transport.remote.GrpcCalls;
import io.torchstore.transport.remote.HolderSession;
import io.torchstore.transport.remote.Leased;
import io.torchstore.transport.remote.Setbacks;
import io.torchstore.transport.ucx.UcxTransport;
import io.torchstore.wire.ErrorCode;
import io.torchstore.wire.LeaseRef;
import io.torchstore.wire.LeaseRequest;
import io.torchstore.wire.VolumeGrpc;
import io.torchstore.wire.VolumeInfo;
import io.torchstore.wire.internal.ProbeRequest;
import io.torchstore.wire.internal.ProbeResult;
import java.lang.foreign.MemorySegment;
import java.lang.foreign.ValueLayout;
import java.time.Duration;
import java.util.ArrayList;
import java.util.List;
import java.util.UUID;
import java.util.concurrent.CompletableFuture;
import java.util.concurrent.ExecutorService;
import java.util.concurrent.Executors;
import java.util.concurrent.atomic.AtomicReference;
import java.util.concurrent.atomic.LongAccumulator;
import java.util.zip.CRC32C;

/** Tries one path: reads a piece by one transport, with a client's own routes, and times that. */
public final class Probe {
  public static final long MOST_BYTES = 256 << 20;

  private static final Duration PATIENCE = Duration.ofSeconds(10);
  private static final Duration ENOUGH = Duration.ofMillis(20);
  private static final int MOST_READS = 10;
  private static final String NO_PEERS =
      "the driver gives these GPUs no peer access, so reads between them go by ucx or tcp. See `nvidia-smi topo -p2p r`.";
  private static final String OUT_OF_REACH =
      "this process neither sees that GPU nor can map its memory, so it would read by ucx or tcp. Mapping needs peer access, and in a container both devices.";
  private static final int STEPS_IN_FLIGHT = 4;
  private static final int CHECKSUM_BLOCK_BYTES = 1 << 20;
  private static final Element BYTE = new Element("uint8", 1);

  private Probe() {}

  public static int crc32c(MemorySegment bytes) {
    var checksum = new CRC32C();
    // CRC32C takes no buffer of an arena that can be closed.
    for (long at = 0; at < bytes.byteSize(); at += CHECKSUM_BLOCK_BYTES) {
      checksum.update(
          bytes
              .asSlice(at, Math.min(CHECKSUM_BLOCK_BYTES, bytes.byteSize() - at))
              .toArray(ValueLayout.JAVA_BYTE));
    }
    return (int) checksum.getValue();
  }

  /** Whether this process could map the volume's memory. */
  public static boolean isLocal(VolumeInfo volume, Credentials credentials) {
    try (var socket = new VolumeSocket(volume)) {
      socket.open(UUID.randomUUID().toString(), credentials.at(volume.getAddress()), () -> {});
      return socket.whyNotLocal(PATIENCE).isEmpty();
    } catch (StoreException silent) {
      return false;
    }
  }

  /** Throws what stops the transport. No other is tried. */
  public static ProbeResult read(ProbeRequest request, Credentials credentials) {
    Limits.check("the size of a probe", request.getSizeBytes(), MOST_BYTES);
    Transport transport = Transports.named(request.getTransport());
    VolumeInfo holder = request.getHolder();
    String client = "probe-" + UUID.randomUUID();
    boolean maps = Transports.maps(transport.name());
    try (var socket = new VolumeSocket(holder);
        var copier = new Copier();
        var scratch = new Scratch(request.getGpu(), request.getSizeBytes());
        var session =
            new HolderSession(
                holder, client, maps, new GrpcCalls(holder.getAddress(), credentials))) {
      if (maps) {
        socket.open(client, session.credentials(), () -> {});
        var _ = socket.whyNotLocal(PATIENCE);
      }
      Leased piece = leased(session, request.getPiece());
      try {
        if (maps && !arePeers(request.getGpu(), piece.grant().getGpu())) {
          return ProbeResult.newBuilder().setWhyAbsent(NO_PEERS).build();
        }
        return ProbeResult.newBuilder()
            .setNanos(leastNanos(transport.route(socket, copier), piece, scratch))
            .setCrc32C(scratch.crc32c())
            .setHandicap(transport.handicap(piece))
            .setWhyNoRdma(UcxTransport.whyNoRdma())
            .build();
      } catch (StoreException refusal) {
        String gpu = piece.grant().getGpu();
        boolean isUnmapped = !session.setbacks().cause(new Setbacks.Mapping(gpu)).isEmpty();
        if (isUnmapped && Device.withUuid(gpu).isEmpty()) {
          return ProbeResult.newBuilder().setWhyAbsent(OUT_OF_REACH).build();
        }
        throw refusal;
      } finally {
        try {
          piece.ask(VolumeGrpc.getReleaseMethod(), piece.lease());
        } catch (StoreException _) {
          // The lease lapses, and the read's own outcome says more.
        }
      }
    }
  }

  /** Unless both are GPUs that this process sees, only a try can tell. */
  private static boolean arePeers(String reader, String holder) {
    return Device.withUuid(reader)
        .flatMap(own -> Device.withUuid(holder).map(own::reaches))
        .orElse(true);
  }

  /** A short read is repeated, since one late thread would decide it. */
  private static long leastNanos(Route route, Leased piece, Scratch scratch) {
    var start = new Copy.End(BYTE, 0);
    var all = new Copy.Dim(scratch.block.bytes().byteSize(), 1, 1);
    List<Route.Step> steps =
        route.prepare(piece, List.of(Copy.of(List.of(all), start, start, scratch.block)), true);
    try (ExecutorService threads = Executors.newFixedThreadPool(STEPS_IN_FLIGHT)) {
      var _ = nanosOf(steps, threads);
      scratch.clear();
      long least = Long.MAX_VALUE;
      for (long reads = 0, spent = 0; reads < MOST_READS && spent < ENOUGH.toNanos(); reads++) {
        long nanos = nanosOf(steps, threads);
        least = Math.min(least, nanos);
        spent += nanos;
      }
      return least;
    }
  }

  private static Leased leased(HolderSession session, long piece) {
    LeaseRef lease = session.newLease();
    var wanted = LeaseRequest.newBuilder().setLease(lease).addPieces(piece).build();
    try {
      return new Leased(
          session,
          lease,
          session.ask(VolumeGrpc.getLeaseMethod(), wanted, PATIENCE).getGrants(0),
          PATIENCE);
    } catch (StoreException refusal) {
      boolean isSilent = refusal.code() == ErrorCode.DEADLINE_EXCEEDED;
      throw new StoreException(
          refusal.code(),
          "the reader got no lease at %s (%s)"
              .formatted(
                  session.info().getAddress(),
                  isSilent
                      ? "no answer in %d s".formatted(PATIENCE.toSeconds())
                      : refusal.getMessage()));
    }
  }

  /** From the first step's start to the last one's end. */
  private static long nanosOf(List<Route.Step> steps, ExecutorService threads) {
    var failure = new AtomicReference<RuntimeException>();
    var began = new LongAccumulator(Math::min, Long.MAX_VALUE);
    var ended = new LongAccumulator(Math::max, Long.MIN_VALUE);
    var running = new ArrayList<CompletableFuture<?>>();
    for (Route.Step step : steps) {
      Runnable timed =
          () -> {
            try {
              if (failure.get() == null) {
                began.accumulate(System.nanoTime());
                step.move().accept(PATIENCE);
                ended.accumulate(System.nanoTime());
              }
            } catch (RuntimeException refusal) {
              failure.compareAndSet(null, refusal);
            }
          };
      running.add(CompletableFuture.runAsync(timed, threads));
    }
    running.forEach(CompletableFuture::join);
    RuntimeException first = failure.get();
    if (first != null) {
      throw first;
    }
    return ended.get() - began.get();
  }
}
