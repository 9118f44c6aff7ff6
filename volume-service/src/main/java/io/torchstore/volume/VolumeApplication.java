package io.torchstore.volume;

import io.micrometer.core.instrument.MeterRegistry;
import io.torchstore.service.Place;
import io.torchstore.service.Service;
import io.torchstore.service.ServiceConfiguration;
import io.torchstore.service.ServiceProperties;
import io.torchstore.service.StorePart;
import io.torchstore.service.access.Access;
import io.torchstore.volume.rpc.PeerEndpoint;
import io.torchstore.volume.rpc.VolumeEndpoint;
import org.springframework.boot.SpringBootConfiguration;
import org.springframework.boot.context.properties.EnableConfigurationProperties;
import org.springframework.context.ApplicationContext;
import org.springframework.context.annotation.Bean;
import org.springframework.context.annotation.Import;
import org.springframework.context.annotation.Lazy;
import org.springframework.core.annotation.Order;

/** Adds this host's memory to a store. */
@SpringBootConfiguration(proxyBeanMethods = false)
@EnableConfigurationProperties(VolumeProperties.class)
@Import(ServiceConfiguration.class)
public class VolumeApplication {
  public static void main(String[] arguments) {
    Service.runAndExit(VolumeApplication.class, arguments);
  }

  /** Not lazy, so that nothing has begun when a setting is refused. */
  @Bean
  @Lazy(false)
  VolumeSettings volumeSettings(
      VolumeProperties properties, ServiceProperties service, Place place, Access access) {
    return properties.settings(service, place, access);
  }

  @Bean
  @Order(1)
  StorePart volumePart(
      VolumeProperties properties,
      VolumeSettings settings,
      Volumes volumes,
      ApplicationContext context) {
    return new VolumePart(properties, settings, volumes, context);
  }

  @Bean
  VolumeEndpoint volumeEndpoint(MeterRegistry meters) {
    return new VolumeEndpoint(meters);
  }

  @Bean
  PeerEndpoint peerEndpoint(VolumeEndpoint volumes, VolumeSettings settings) {
    return new PeerEndpoint(volumes, settings.pulls().credentials());
  }

  @Bean
  Volumes volumes(VolumeSettings settings, VolumeEndpoint endpoint, MeterRegistry meters) {
    return new Volumes(settings, endpoint, meters);
  }
}
