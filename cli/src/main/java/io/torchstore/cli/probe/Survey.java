package io.torchstore.cli.probe;

import com.google.common.base.Strings;
import com.google.common.collect.Lists;
import io.torchstore.cli.client.Exit;
import io.torchstore.cli.client.Failure;
import io.torchstore.cli.probe.Samples.Sample;
import io.torchstore.protocol.StoreException;
import io.torchstore.protocol.access.Credentials;
import io.torchstore.transport.cuda.Device;
import io.torchstore.transport.probe.Probe;
import io.torchstore.transport.registry.Transports;
import io.torchstore.transport.remote.Calls;
import io.torchstore.transport.remote.GrpcCalls;
import io.torchstore.transport.tcp.TcpTransport;
import io.torchstore.transport.ucx.UcxTransport;
import io.torchstore.wire.ErrorCode;
import io.torchstore.wire.VolumeInfo;
import io.torchstore.wire.internal.PeerGrpc;
import io.torchstore.wire.internal.ProbeRequest;
import io.torchstore.wire.internal.ProbeResult;
import java.time.Duration;
import java.util.ArrayList;
import java.util.List;
import java.util.Map;
import java.util.concurrent.CompletableFuture;
import java.util.concurrent.CompletionException;
import java.util.concurrent.ConcurrentHashMap;
import java.util.function.BiFunction;
import java.util.function.Function;

/**
 * Has each pool of each volume read from every other pool, and then reads them all itself. In a
 * round each volume sends to one, so no two paths share a volume's link in one direction. In the
 * first that is itself, and it maps its memory as a client on its node would.
 */
final class Survey implements AutoCloseable {
  private static final Duration CALL = Duration.ofMinutes(2);

  /** One process, with the places that it can read into. */
  private record Reader(
      List<PathResult.End> ends, boolean hasRdma, Function<ProbeRequest, ProbeResult> probe) {}

  private final Credentials credentials;
  private final long sizeBytes;
  private final List<Calls> channels = new ArrayList<>();
  private final Map<String, String> whyNoRdma = new ConcurrentHashMap<>();

  Survey(Credentials credentials, long sizeBytes) {
    this.credentials = credentials;
    this.sizeBytes = sizeBytes;
  }

  /** The samples are by volume. */
  List<PathResult> of(List<List<Sample>> samples) {
    List<Reader> readers = samples.stream().map(this::volumeWith).toList();
    var paths = new ArrayList<PathResult>();
    for (int round = 0; round < samples.size(); round++) {
      var reads = new ArrayList<CompletableFuture<List<PathResult>>>();
      for (int i = 0; i < samples.size(); i++) {
        Reader reader = readers.get((i + round) % samples.size());
        List<Sample> held = samples.get(i);
        boolean isOwn = round == 0;
        reads.add(
            CompletableFuture.supplyAsync(
                () -> read(reader, held, isOwn), Thread::startVirtualThread));
      }
      try {
        reads.forEach(each -> paths.addAll(each.join()));
      } catch (CompletionException wrapped) {
        throw wrapped.getCause() instanceof Failure worded ? worded : wrapped;
      }
    }
    Reader self = thisProcess();
    for (List<Sample> held : samples) {
      paths.addAll(read(self, held, Probe.isLocal(held.getFirst().holder(), credentials)));
    }
    boolean anyHasRdma = readers.stream().anyMatch(Reader::hasRdma);
    return SlowPaths.marked(anyHasRdma ? paths.stream().map(this::withoutRdma).toList() : paths);
  }

  private Reader volumeWith(List<Sample> its) {
    VolumeInfo volume = its.getFirst().holder();
    var calls = new GrpcCalls(volume.getAddress(), credentials);
    channels.add(calls);
    return new Reader(
        Lists.transform(its, Sample::end),
        volume.getHasRdma(),
        request -> {
          if (volume.getAway()) {
            throw new StoreException(ErrorCode.UNAVAILABLE, Samples.away(volume));
          }
          return calls.ask(PeerGrpc.getProbeMethod(), request, CALL);
        });
  }

  private Reader thisProcess() {
    var ends = Lists.newArrayList(new PathResult.End(null, "", null));
    Device.visible().forEach(device -> ends.add(new PathResult.End(null, "", device.uuid())));
    return new Reader(ends, UcxTransport.hasRdma(), request -> Probe.read(request, credentials));
  }

  private List<PathResult> read(Reader reader, List<Sample> held, boolean isLocal) {
    var paths = new ArrayList<PathResult>();
    for (Sample sample : held) {
      boolean bothHaveRdma = reader.hasRdma && sample.holder().getHasRdma();
      boolean onGpu = sample.end().gpu() != null;
      boolean canMap =
          isLocal && (!onGpu || reader.ends.stream().anyMatch(end -> end.gpu() != null));
      for (PathResult.End into : reader.ends) {
        for (var transport : Transports.ALL) {
          if (transport.suits(onGpu, canMap, bothHaveRdma)
              && isWorthTrying(sample.end(), into, transport.name())) {
            paths.add(read(reader, sample, into, transport.name()));
          }
        }
      }
    }
    return paths;
  }

  /** Within a volume, those are the paths that a GPU maps. */
  private static boolean isWorthTrying(PathResult.End from, PathResult.End to, String transport) {
    return !from.owner().equals(to.owner())
        || (Transports.maps(transport) && (from.gpu() != null || to.gpu() != null));
  }

  private PathResult read(Reader reader, Sample sample, PathResult.End into, String transport) {
    BiFunction<String, String, PathResult> without =
        (result, cause) -> new PathResult(sample.end(), into, transport, result, null, cause);
    Samples.Obstacle obstacle = sample.obstacle();
    if (obstacle != null) {
      return without.apply(obstacle.result(), obstacle.cause());
    }
    var request =
        ProbeRequest.newBuilder()
            .setHolder(sample.holder())
            .setPiece(sample.piece())
            .setSizeBytes(sizeBytes);
    ProbeResult result;
    try {
      result =
          reader.probe.apply(
              request.setTransport(transport).setGpu(Strings.nullToEmpty(into.gpu())).build());
    } catch (StoreException refusal) {
      if (Exit.of(refusal.code()) == Exit.ACCESS_DENIED) {
        throw ClusterCheck.denied();
      }
      return without.apply("fails", String.valueOf(refusal.getMessage()));
    }
    if (!result.getWhyAbsent().isEmpty()) {
      return without.apply("untested", result.getWhyAbsent());
    }
    whyNoRdma.put(into.owner(), result.getWhyNoRdma());
    if (result.getCrc32C() != sample.crc32c()) {
      return without.apply("fails", "the bytes arrived changed");
    }
    var path =
        new PathResult(
            sample.end(),
            into,
            transport,
            "works",
            (long) (1e9 * sizeBytes / result.getNanos()),
            "");
    return result.getHandicap().isEmpty() ? path : path.slowFor(result.getHandicap());
  }

  /** In a store that has RDMA, a volume's tcp is slow if it is the best that the two have. */
  private PathResult withoutRdma(PathResult path) {
    if (path.is("works")
        && path.transport().equals(TcpTransport.NAME)
        && path.to().volume() != null) {
      for (PathResult.End end : List.of(path.from(), path.to())) {
        String why = whyNoRdma.getOrDefault(end.owner(), "");
        if (!why.isEmpty()) {
          return path.slowFor("%s has no RDMA: %s".formatted(end.owner(), why));
        }
      }
    }
    return path;
  }

  @Override
  public void close() {
    channels.forEach(Calls::close);
  }
}
