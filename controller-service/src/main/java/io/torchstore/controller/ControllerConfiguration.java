package io.torchstore.controller;

import com.google.common.base.Ticker;
import io.micrometer.core.instrument.MeterRegistry;
import io.torchstore.controller.catalog.Catalog;
import io.torchstore.controller.copies.Copies;
import io.torchstore.controller.meters.CatalogMeters;
import io.torchstore.controller.meters.Loads;
import io.torchstore.controller.raft.CatalogLog;
import io.torchstore.controller.rest.RestConfiguration;
import io.torchstore.controller.rpc.ControllerEndpoint;
import io.torchstore.controller.rpc.MembershipEndpoint;
import io.torchstore.controller.rpc.Operations;
import io.torchstore.controller.watch.Watchers;
import io.torchstore.wire.log.LogRecord;
import io.torchstore.wire.log.Start;
import java.time.InstantSource;
import java.util.UUID;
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
  Copies copies() {
    return new Copies();
  }

  @Bean
  Loads loads(MeterRegistry meters) {
    return new Loads(meters, Ticker.systemTicker());
  }

  @Bean
  Watchers watchers(Copies copies, Loads loads) {
    return new Watchers(copies, loads::published);
  }

  @Bean
  CatalogLog catalogLog(ControllerSettings settings, Watchers watchers, MeterRegistry meters) {
    var log =
        new CatalogLog(new Catalog(watchers), settings.logFolder(), InstantSource.system(), meters);
    new CatalogMeters(log).bindTo(meters);
    log.submit(
        LogRecord.newBuilder()
            .setStart(
                Start.newBuilder()
                    .setStoreId(UUID.randomUUID().toString())
                    .setKeepVersions(settings.keepVersions())
                    .setOpenTimeoutMillis(settings.openTimeout().toMillis())));
    return log;
  }

  @Bean
  ControllerEndpoint controllerEndpoint(
      CatalogLog log, Watchers watchers, Copies copies, Operations operations, Loads loads) {
    return new ControllerEndpoint(log, watchers, copies, operations, loads);
  }

  @Bean
  Operations operations(CatalogLog log, Copies copies) {
    return new Operations(log, copies);
  }

  @Bean
  MembershipEndpoint membershipEndpoint(CatalogLog log, Watchers watchers, Copies copies) {
    return new MembershipEndpoint(log, watchers, copies);
  }
}
