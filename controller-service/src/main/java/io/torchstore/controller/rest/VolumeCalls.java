package io.torchstore.controller.rest;

import static java.util.Objects.requireNonNull;

import com.google.common.cache.CacheBuilder;
import com.google.common.cache.CacheLoader;
import com.google.common.cache.LoadingCache;
import io.grpc.ManagedChannel;
import io.grpc.StatusRuntimeException;
import io.torchstore.protocol.Rpc;
import io.torchstore.protocol.StoreException;
import io.torchstore.protocol.access.Bearer;
import io.torchstore.protocol.access.Credentials;
import io.torchstore.wire.VolumeGrpc;
import io.torchstore.wire.VolumeGrpc.VolumeBlockingStub;
import io.torchstore.wire.VolumeInfo;
import java.time.Duration;
import java.util.function.Function;

/** Owns channels to volumes. A call shows the token of whoever asked for it. */
public final class VolumeCalls implements AutoCloseable {
  private static final Duration CALL = Duration.ofSeconds(10);
  private static final Duration IDLE = Duration.ofMinutes(10);

  private final LoadingCache<String, ManagedChannel> channels;

  public VolumeCalls(Credentials credentials) {
    channels =
        CacheBuilder.newBuilder()
            .expireAfterAccess(IDLE)
            .<String, ManagedChannel>removalListener(
                gone -> requireNonNull(gone.getValue()).shutdown())
            .build(CacheLoader.from(address -> credentials.channelTo(address).build()));
  }

  <T> T ask(VolumeInfo volume, Bearer bearer, Function<VolumeBlockingStub, T> call) {
    return ask(volume, bearer.token(), CALL, call);
  }

  <T> T ask(
      VolumeInfo volume, String token, Duration timeout, Function<VolumeBlockingStub, T> call) {
    ManagedChannel channel = channels.getUnchecked(volume.getAddress());
    try {
      return call.apply(
          VolumeGrpc.newBlockingStub(channel)
              .withOption(Credentials.ON_BEHALF_OF, token)
              .withDeadlineAfter(timeout));
    } catch (StatusRuntimeException failure) {
      channel.resetConnectBackoff();
      StoreException cause = Rpc.fromStatus(failure);
      throw new StoreException(
          cause.code(),
          "volume %s: %s".formatted(volume.getRef().getId(), cause.getMessage()),
          cause.patience());
    }
  }

  @Override
  public void close() {
    channels.invalidateAll();
  }
}
