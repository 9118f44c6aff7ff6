package io.torchstore.service;

import io.micrometer.core.instrument.MeterRegistry;
import io.torchstore.protocol.access.Credentials;
import io.torchstore.service.access.Access;
import io.torchstore.service.access.AccessConfiguration;
import io.torchstore.service.access.AccessProperties;
import io.torchstore.service.access.Tls;
import io.torchstore.service.metrics.Refusals;
import java.util.List;
import java.util.Optional;
import java.util.concurrent.Executors;
import org.springframework.boot.autoconfigure.EnableAutoConfiguration;
import org.springframework.boot.context.properties.EnableConfigurationProperties;
import org.springframework.boot.grpc.server.autoconfigure.GrpcServerExecutorProvider;
import org.springframework.boot.health.contributor.Health;
import org.springframework.boot.health.contributor.HealthIndicator;
import org.springframework.context.ApplicationContext;
import org.springframework.context.annotation.Bean;
import org.springframework.context.annotation.Configuration;
import org.springframework.context.annotation.Import;
import org.springframework.core.Ordered;
import org.springframework.core.annotation.Order;
import org.springframework.grpc.server.GlobalServerInterceptor;

/** What a controller and a volume have in common: guarded ports, health and metrics. */
@Configuration(proxyBeanMethods = false)
@EnableAutoConfiguration
@EnableConfigurationProperties({ServiceProperties.class, AccessProperties.class})
@Import(AccessConfiguration.class)
public class ServiceConfiguration {
  @Bean
  Access access(AccessProperties properties, Place place, Optional<Tls> tls) {
    return properties.access(place.address(), List.of(place.host(), place.advertisedHost()), tls);
  }

  @Bean
  Credentials credentials(Access access) {
    return access.credentials();
  }

  @Bean
  ServiceLifecycle lifecycle(List<StorePart> parts, ApplicationContext context) {
    return new ServiceLifecycle(parts, context);
  }

  @Bean
  HealthIndicator joinedHealthIndicator(ServiceLifecycle lifecycle) {
    return () -> (lifecycle.isReady() ? Health.up() : Health.outOfService()).build();
  }

  @Bean
  GrpcServerExecutorProvider virtualThreads() {
    return Executors::newVirtualThreadPerTaskExecutor;
  }

  @Bean
  @GlobalServerInterceptor
  @Order(Ordered.HIGHEST_PRECEDENCE)
  Refusals refusals(MeterRegistry meters) {
    return new Refusals(meters);
  }
}
