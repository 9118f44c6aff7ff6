package io.torchstore.volume;

import static java.util.concurrent.TimeUnit.SECONDS;

import com.google.common.net.HostAndPort;
import com.google.common.net.InetAddresses;
import io.torchstore.protocol.Addresses;
import io.torchstore.protocol.StoreException;
import io.torchstore.service.ServiceProperties;
import java.io.IOException;
import java.io.UncheckedIOException;
import java.net.DatagramSocket;
import java.net.InetAddress;
import java.util.List;
import java.util.Map;
import java.util.Optional;
import org.slf4j.LoggerFactory;
import org.springframework.boot.context.properties.bind.Binder;
import org.springframework.context.ApplicationContextInitializer;
import org.springframework.context.ConfigurableApplicationContext;
import org.springframework.core.annotation.Order;
import org.springframework.core.env.ConfigurableEnvironment;
import org.springframework.core.env.MapPropertySource;

/** Where no address is given, a volume has the one that leads to its controller. */
@Order(0)
final class RouteToController
    implements ApplicationContextInitializer<ConfigurableApplicationContext> {
  @Override
  public void initialize(ConfigurableApplicationContext context) {
    ConfigurableEnvironment environment = context.getEnvironment();
    if (environment.getProperty(VolumeProperties.PREFIX + ".controller", "").isEmpty()) {
      return;
    }
    VolumeProperties volume =
        Binder.get(environment).bindOrCreate(VolumeProperties.PREFIX, VolumeProperties.class);
    ServiceProperties service = ServiceProperties.of(environment);
    String host = environment.getProperty("server.address", "");
    if (host.isEmpty() || (isWildcard(Addresses.host(host)) && service.advertise() == null)) {
      String property = host.isEmpty() ? "server.address" : "torchstore.service.advertise";
      environment
          .getPropertySources()
          .addFirst(new MapPropertySource("route", Map.of(property, await(volume, service))));
    }
  }

  private static boolean isWildcard(String host) {
    return InetAddresses.isInetAddress(host) && InetAddresses.forString(host).isAnyLocalAddress();
  }

  private static String await(VolumeProperties volume, ServiceProperties service) {
    String controller = volume.controller().strip();
    Optional<String> address = addressTowards(volume.controllers());
    if (address.isEmpty()) {
      LoggerFactory.getLogger(RouteToController.class)
          .warn("Waiting for the controller at {}: no such host, or no route to it", controller);
    }
    for (; address.isEmpty(); address = addressTowards(volume.controllers())) {
      if (service.ownerGone().thenApply(_ -> true).completeOnTimeout(false, 1, SECONDS).join()) {
        throw StoreException.invalid("stopped while waiting for the controller at " + controller);
      }
    }
    return address.get();
  }

  /** The local address that leads to the first of these that has a route. No packet is sent. */
  private static Optional<String> addressTowards(List<String> addresses) {
    for (String address : addresses) {
      HostAndPort remote = HostAndPort.fromString(address);
      try (var socket = new DatagramSocket()) {
        socket.connect(InetAddress.getByName(remote.getHost()), remote.getPort());
        return Optional.of(InetAddresses.toAddrString(socket.getLocalAddress()));
      } catch (IOException | UncheckedIOException _) {
        // Its name or its network may yet appear.
      }
    }
    return Optional.empty();
  }
}
