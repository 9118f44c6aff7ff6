package io.torchstore.cli;

import io.torchstore.cli.options.Values;
import io.torchstore.protocol.StoreException;
import java.io.IOException;
import java.io.OutputStream;
import java.net.InetAddress;
import java.net.UnknownHostException;
import java.nio.file.Path;
import java.util.List;
import java.util.concurrent.CompletableFuture;
import java.util.function.Supplier;
import org.jspecify.annotations.Nullable;
import picocli.CommandLine;
import picocli.CommandLine.Mixin;
import picocli.CommandLine.Option;

/** What every service takes, and how it is run. */
final class ServiceOptions {
  @Option(
      names = "--port",
      paramLabel = "PORT",
      converter = Values.Port.class,
      description = "For gRPC; 0 picks a free one. Default: ${DEFAULT-VALUE}.")
  private int port;

  @Option(
      names = "--http-port",
      paramLabel = "PORT",
      converter = Values.Port.class,
      description = "For REST, health and metrics; 0 picks a free one. Default: ${DEFAULT-VALUE}.")
  private int httpPort;

  @Option(
      names = "--data-dir",
      paramLabel = "DIR",
      description = "Keeps data there, and finds it again at the next start. Default: none.")
  @Nullable Path dataFolder;

  @Mixin AccessOptions access = new AccessOptions();

  /**
   * For a service that a program starts for itself: it stops when its standard input closes, and
   * its volumes share half of the host's memory unless told otherwise.
   */
  @Option(names = "--owned", hidden = true)
  boolean owned;

  @Option(
      names = "--log-format",
      paramLabel = "text|json",
      converter = LogFormat.Converter.class,
      description = "Of the log on standard error. Default: text.")
  void logFormat(LogFormat format) {
    format.choose();
  }

  private @Nullable CompletableFuture<Boolean> ownerGone;

  ServiceOptions(int port, int httpPort) {
    this.port = port;
    this.httpPort = httpPort;
  }

  /** {@code besideWildcard} is advertised when the host is no address that others can use. */
  Service.Listening listening(
      String host, @Nullable String advertise, Supplier<String> besideWildcard) {
    // As from a variable that is not set. It would mean the current folder.
    if (Path.of("").equals(dataFolder)) {
      throw StoreException.invalid("--data-dir is empty");
    }
    InetAddress address;
    try {
      address = InetAddress.getByName(host);
    } catch (UnknownHostException unknown) {
      throw StoreException.invalid(
          "cannot listen on \"%s\": there is no such host".formatted(host));
    }
    String advertised =
        advertise != null ? advertise : address.isAnyLocalAddress() ? besideWildcard.get() : host;
    return new Service.Listening(
        address, advertised, port, httpPort, access.access(address, List.of(host, advertised)));
  }

  /** Never completes for a service that has no owner. */
  CompletableFuture<Boolean> ownerGone() {
    if (ownerGone == null) {
      var gone = new CompletableFuture<Boolean>();
      if (owned) {
        Thread.ofPlatform().daemon().name("owner").start(() -> gone.complete(readToEnd()));
      }
      ownerGone = gone;
    }
    return ownerGone;
  }

  private static boolean readToEnd() {
    try {
      System.in.transferTo(OutputStream.nullOutputStream());
    } catch (IOException _) {
      // That ends the input too.
    }
    return true;
  }

  /** Starts the service, and returns when the process is to exit. */
  int run(Service service) throws IOException {
    service.start();
    CompletableFuture<?> givenUp = service.joinsAnother() ? ownerGone() : new CompletableFuture<>();
    CompletableFuture.anyOf(service.ready, service.failed, givenUp).join();
    if (service.ready.isDone()) {
      System.out.println(service.ready.join());
      System.out.flush();
    }
    if (CompletableFuture.anyOf(ownerGone(), service.failed).join()
        instanceof StoreException failure) {
      throw failure;
    }
    return CommandLine.ExitCode.OK;
  }

  /** A service that is closed when the process exits, however far it has got. */
  static Service newService(Service.Listening listening) throws IOException {
    var service = new Service(listening);
    Runtime.getRuntime().addShutdownHook(new Thread(service::close));
    return service;
  }
}
