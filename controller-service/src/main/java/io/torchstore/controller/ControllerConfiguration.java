package io.torchstore.controller;

import io.grpc.BindableService;
import io.micrometer.core.instrument.MeterRegistry;
import io.torchstore.controller.raft.CatalogLog;
import io.torchstore.controller.rest.RestConfiguration;
import io.torchstore.controller.rpc.Operations;
import io.torchstore.protocol.access.Credentials;
import org.springframework.context.annotation.Bean;
import org.springframework.context.annotation.Configuration;
import org.springframework.context.annotation.Import;

/**
 * Wires a controller into an application that supplies its {@link ControllerSettings}, and the
 * Credentials by which it reaches volumes.
 */
@Configuration(proxyBeanMethods = false)
@Import(RestConfiguration.class)
public class ControllerConfiguration {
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
