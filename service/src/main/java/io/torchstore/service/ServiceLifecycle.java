package io.torchstore.service;

import io.torchstore.protocol.Addresses;
import io.torchstore.protocol.StoreException;
import io.torchstore.service.access.Access;
import java.util.ArrayDeque;
import java.util.ArrayList;
import java.util.Deque;
import java.util.List;
import java.util.concurrent.CompletableFuture;
import org.slf4j.LoggerFactory;
import org.springframework.boot.ApplicationArguments;
import org.springframework.boot.ApplicationRunner;
import org.springframework.context.ApplicationContext;
import org.springframework.context.ApplicationListener;
import org.springframework.context.event.ContextClosedEvent;
import org.springframework.grpc.server.lifecycle.GrpcServerLifecycle;

/** Starts a service's parts once its ports are open, and stops them before those close. */
final class ServiceLifecycle implements ApplicationRunner, ApplicationListener<ContextClosedEvent> {
  private final CompletableFuture<String> readyLine = new CompletableFuture<>();
  private final CompletableFuture<StoreException> failure = new CompletableFuture<>();
  private final Deque<Runnable> toStop = new ArrayDeque<>();
  private final List<StorePart> parts;
  private final ApplicationContext context;
  private boolean isStopped;

  ServiceLifecycle(List<StorePart> parts, ApplicationContext context) {
    this.parts = parts;
    this.context = context;
  }

  boolean isReady() {
    return readyLine.isDone();
  }

  @Override
  @SuppressWarnings("FutureReturnValueIgnored") // Their outcomes are the two futures above.
  public synchronized void run(ApplicationArguments arguments) {
    if (isStopped) {
      return;
    }
    int port = context.getBean(GrpcServerLifecycle.class).getPort();
    int httpPort = context.getEnvironment().getRequiredProperty("local.server.port", Integer.class);
    context
        .getBean(Access.class)
        .ownToken()
        .ifPresent(own -> {
          toStop.push(own::close);
          own.publish(port, parts.stream().flatMap(part -> part.sockets().stream()).toList());
        });
    var joined = new ArrayList<CompletableFuture<?>>();
    for (StorePart part : parts) {
      toStop.push(part::stop);
      part.failure().thenAccept(failure::complete);
      joined.add(part.start(port));
    }
    String host = context.getBean(Place.class).advertisedHost();
    String line =
        "ready grpc=%s http=%s"
            .formatted(Addresses.format(host, port), Addresses.format(host, httpPort));
    CompletableFuture.allOf(joined.toArray(CompletableFuture<?>[]::new))
        .thenRun(() -> readyLine.complete(line));
  }

  /** Prints the ready line. Returns when the owner has gone, or throws why it cannot go on. */
  void awaitEnd() {
    CompletableFuture<?> ownerGone = context.getBean(ServiceProperties.class).ownerGone();
    boolean mayNeverBeReady = parts.stream().anyMatch(StorePart::joinsAnother);
    CompletableFuture.anyOf(readyLine, failure, mayNeverBeReady ? ownerGone : failure).join();
    if (isReady()) {
      System.out.println(readyLine.join());
      System.out.flush();
    }
    if (CompletableFuture.anyOf(ownerGone, failure).join() instanceof StoreException cause) {
      throw cause;
    }
  }

  @Override
  public synchronized void onApplicationEvent(ContextClosedEvent closing) {
    isStopped = true;
    while (!toStop.isEmpty()) {
      try {
        toStop.pop().run();
      } catch (RuntimeException defect) {
        LoggerFactory.getLogger(getClass()).error("A part did not stop cleanly.", defect);
      }
    }
  }
}
