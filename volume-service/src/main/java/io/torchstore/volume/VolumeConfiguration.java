package io.torchstore.volume;

import io.micrometer.core.instrument.MeterRegistry;
import io.torchstore.volume.rpc.PeerEndpoint;
import io.torchstore.volume.rpc.VolumeEndpoint;
import org.springframework.context.annotation.Bean;
import org.springframework.context.annotation.Configuration;

/**
 * Wires volumes into an application that supplies their {@link VolumeSettings}, and that starts
 * {@link Volumes} once its gRPC server listens.
 */
@Configuration(proxyBeanMethods = false)
public class VolumeConfiguration {
  @Bean
  VolumeEndpoint volumeEndpoint(MeterRegistry meters) {
    return new VolumeEndpoint(meters);
  }

  @Bean
  PeerEndpoint peerEndpoint(VolumeEndpoint volumes) {
    return new PeerEndpoint(volumes);
  }

  @Bean
  Volumes volumes(VolumeSettings settings, VolumeEndpoint endpoint, MeterRegistry meters) {
    return new Volumes(settings, endpoint, meters);
  }
}
