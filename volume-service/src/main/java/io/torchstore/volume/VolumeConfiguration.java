package io.torchstore.volume;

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
  VolumeEndpoint volumeEndpoint() {
    return new VolumeEndpoint();
  }

  @Bean
  Volumes volumes(VolumeSettings settings, VolumeEndpoint endpoint) {
    return new Volumes(settings, endpoint);
  }
}
