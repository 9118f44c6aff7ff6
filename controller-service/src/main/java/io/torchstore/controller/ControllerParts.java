package io.torchstore.controller;

import com.google.common.base.Ticker;
import io.grpc.BindableService;
import io.grpc.ServerInterceptors;
import io.micrometer.core.instrument.MeterRegistry;
import io.torchstore.controller.copies.CopyDirectory;
import io.torchstore.controller.meters.CatalogMeters;
import io.torchstore.controller.meters.Loads;
import io.torchstore.controller.meters.QueueMeters;
import io.torchstore.controller.raft.CatalogLog;
import io.torchstore.controller.rpc.ControllerEndpoint;
import io.torchstore.controller.rpc.FailureDetector;
import io.torchstore.controller.rpc.MembershipEndpoint;
import io.torchstore.controller.rpc.Operations;
import io.torchstore.controller.rpc.ReaderCalls;
import io.torchstore.controller.rpc.Routing;
import io.torchstore.controller.watch.Watchers;
import io.torchstore.protocol.access.Credentials;

/** One controller, put together, with no server around it. */
public final class ControllerParts implements AutoCloseable {
  public final CatalogLog log;
  public final Operations operations;
  public final BindableService forClients;
  public final BindableService forVolumes;

  public ControllerParts(
      ControllerSettings settings, Credentials credentials, MeterRegistry meters) {
    var copies = new CopyDirectory();
    var loads = new Loads(meters, Ticker.systemTicker());
    var watchers = new Watchers(copies, loads::published);
    log = new CatalogLog(settings.log(), settings.rules(), watchers, credentials, meters);
    new CatalogMeters(log).bindTo(meters);
    operations = new Operations(log, copies, new ReaderCalls(log, loads, meters));
    var detector = new FailureDetector(log, watchers, copies);
    log.whenLeading(detector::reconcile);
    forClients =
        routed(
            new ControllerEndpoint(
                log, watchers, copies, operations, loads, new QueueMeters(log, meters)));
    forVolumes = routed(new MembershipEndpoint(log, watchers, copies, detector));
  }

  /** Inside the server's own interceptors, so that a call is checked before it is passed on. */
  private BindableService routed(BindableService service) {
    return () -> ServerInterceptors.intercept(service, new Routing(log));
  }

  @Override
  public void close() {
    log.close();
  }
}
