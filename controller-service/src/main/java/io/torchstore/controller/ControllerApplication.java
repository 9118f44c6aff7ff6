package io.torchstore.controller;

import io.grpc.BindableService;
import io.micrometer.core.instrument.MeterRegistry;
import io.torchstore.controller.raft.CatalogLog;
import io.torchstore.controller.rest.RestConfiguration;
import io.torchstore.controller.rpc.Operations;
import io.torchstore.protocol.StoreException;
import io.torchstore.protocol.access.Credentials;
import io.torchstore.service.Place;
import io.torchstore.service.Service;
import io.torchstore.service.ServiceConfiguration;
import io.torchstore.service.ServiceProperties;
import io.torchstore.service.StorePart;
import io.torchstore.service.access.Access;
import java.util.concurrent.CompletableFuture;
import org.springframework.boot.SpringBootConfiguration;
import org.springframework.boot.context.properties.EnableConfigurationProperties;
import org.springframework.context.annotation.Bean;
import org.springframework.context.annotation.Import;
import org.springframework.context.annotation.Lazy;
import org.springframework.core.annotation.Order;

/** A store's controller, or one of a group of them. */
@SpringBootConfiguration(proxyBeanMethods = false)
@EnableConfigurationProperties(ControllerProperties.class)
@Import({ServiceConfiguration.class, RestConfiguration.class})
public class ControllerApplication {
  public static void main(String[] arguments) {
    Service.runAndExit(ControllerApplication.class, arguments);
  }

  /** Not lazy, so that nothing has begun when a setting is refused. */
  @Bean
  @Lazy(false)
  ControllerSettings controllerSettings(
      ControllerProperties properties, ServiceProperties service, Place place, Access access) {
    return properties.settings(service.dataFolder(), place, access.tls().isPresent());
  }

  @Bean
  @Order(0)
  StorePart controllerPart(CatalogLog log, ControllerSettings settings) {
    return new Started(log, !settings.log().isLone());
  }

  private record Started(CatalogLog log, boolean joinsAnother) implements StorePart {
    @Override
    public CompletableFuture<?> start(int port) {
      return log.joined();
    }

    @Override
    public CompletableFuture<StoreException> failure() {
      return log.failure();
    }

    @Override
    public void stop() {
      log.handOver();
    }
  }

  @Bean
  ControllerParts controller(
      ControllerSettings settings, Credentials credentials, MeterRegistry meters) {
    return new ControllerParts(settings, credentials, meters);
  }

  @Bean(destroyMethod = "")
  CatalogLog catalogLog(ControllerParts controller) {
    return controller.log;
  }

  @Bean
  Operations operations(ControllerParts controller) {
    return controller.operations;
  }

  @Bean
  BindableService controllerEndpoint(ControllerParts controller) {
    return controller.forClients;
  }

  @Bean
  BindableService membershipEndpoint(ControllerParts controller) {
    return controller.forVolumes;
  }

  @Bean
  BindableService raftEndpoint(CatalogLog log) {
    return log.endpoint();
  }
}
