package io.torchstore.cli.probe;

import com.google.common.base.Strings;
import io.torchstore.cli.client.Catalog;
import io.torchstore.cli.client.ClientOptions;
import io.torchstore.client.DType;
import io.torchstore.client.PutOptions;
import io.torchstore.client.Tensor;
import io.torchstore.client.TorchStore;
import io.torchstore.client.TorchStoreException;
import io.torchstore.client.Transport;
import io.torchstore.transport.probe.Probe;
import io.torchstore.wire.ControllerGrpc;
import io.torchstore.wire.LocateRequest;
import io.torchstore.wire.PoolInfo;
import io.torchstore.wire.VolumeInfo;
import io.torchstore.wire.VolumeStatus;
import java.lang.foreign.Arena;
import java.lang.foreign.MemorySegment;
import java.lang.foreign.ValueLayout;
import java.time.Duration;
import java.util.ArrayList;
import java.util.List;
import java.util.SplittableRandom;
import org.jspecify.annotations.Nullable;

/** Owns the throw-away keys that lie in the pools of a store's volumes, each with other bytes. */
final class Samples implements AutoCloseable {
  /** For when the command is killed before it deletes them. */
  private static final Duration TTL = Duration.ofHours(1);

  /** If it could not be put, {@code obstacle} says why. */
  record Sample(
      VolumeInfo holder, PathResult.End end, long piece, int crc32c, @Nullable Obstacle obstacle) {}

  /** As in {@link PathResult}. */
  record Obstacle(String result, String cause) {}

  private final TorchStore store;
  private final Catalog catalog;
  private final long sizeBytes;
  private final List<String> keys = new ArrayList<>();

  Samples(ClientOptions options, Catalog catalog, long sizeBytes) {
    // By the port that the volumes must have open to be asked at all.
    store = options.client().transport(Transport.GRPC).connect();
    this.catalog = catalog;
    this.sizeBytes = sizeBytes;
  }

  Sample put(VolumeStatus status, PoolInfo pool) {
    VolumeInfo volume = status.getInfo();
    var end =
        new PathResult.End(
            volume.getRef().getId(), volume.getNode(), Strings.emptyToNull(pool.getGpu()));
    if (status.getState() != VolumeStatus.State.UP) {
      var obstacle =
          volume.getAway()
              ? new Obstacle("fails", away(volume))
              : new Obstacle("untested", "a volume that is being drained takes no sample");
      return new Sample(volume, end, 0, 0, obstacle);
    }
    String key = ThrowawayKeys.next(store);
    keys.add(key);
    byte[] noise = new byte[Math.toIntExact(sizeBytes)];
    new SplittableRandom().nextBytes(noise);
    try (var arena = Arena.ofShared()) {
      MemorySegment bytes = arena.allocateFrom(ValueLayout.JAVA_BYTE, noise);
      store.put(
          key,
          Tensor.of(bytes, DType.UINT8, sizeBytes),
          PutOptions.DEFAULT.withTtl(TTL).withPlace(volume.getRef().getId(), pool.getGpu()));
      var newest = LocateRequest.newBuilder().setKey(catalog.key(key)).build();
      long piece = catalog.ask(ControllerGrpc.getLocateMethod(), newest).getPieces(0).getId();
      return new Sample(volume, end, piece, Probe.crc32c(bytes), null);
    } catch (TorchStoreException refusal) {
      if (refusal.kind() == TorchStoreException.Kind.ACCESS_DENIED) {
        throw ClusterCheck.denied();
      }
      var obstacle =
          refusal.kind() == TorchStoreException.Kind.STORE_FULL
              ? new Obstacle(
                  "untested", "there is no room for a sample: make some, or lower --size")
              : new Obstacle("fails", "no sample could be put there: " + RoundTrips.cause(refusal));
      return new Sample(volume, end, 0, 0, obstacle);
    }
  }

  static String away(VolumeInfo volume) {
    return "the controller has lost touch with volume " + volume.getRef().getId();
  }

  @Override
  public void close() {
    keys.forEach(key -> ThrowawayKeys.delete(store, key));
    store.close();
  }
}
