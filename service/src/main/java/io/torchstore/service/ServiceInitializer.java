package io.torchstore.service;

import io.torchstore.protocol.Addresses;
import io.torchstore.protocol.StoreException;
import io.torchstore.service.access.AccessProperties;
import io.torchstore.transport.linux.ThisProcess;
import java.io.IOException;
import java.io.UncheckedIOException;
import java.net.InetAddress;
import java.net.UnknownHostException;
import java.nio.file.Files;
import java.nio.file.Path;
import java.util.HashMap;
import java.util.Objects;
import org.springframework.beans.factory.config.ConfigurableListableBeanFactory;
import org.springframework.boot.SpringApplication;
import org.springframework.context.ApplicationContextInitializer;
import org.springframework.context.ConfigurableApplicationContext;
import org.springframework.core.env.ConfigurableEnvironment;
import org.springframework.core.env.Environment;
import org.springframework.core.env.MapPropertySource;
import org.springframework.util.FileSystemUtils;

/** Settles the address, TLS and the temporary folder, which Spring's own servers are made from. */
final class ServiceInitializer
    implements ApplicationContextInitializer<ConfigurableApplicationContext> {
  @Override
  public void initialize(ConfigurableApplicationContext context) {
    ConfigurableEnvironment environment = context.getEnvironment();
    if (!environment.getProperty("spring.grpc.server.address", "").isEmpty()) {
      throw StoreException.invalid("set server.address, which holds for the gRPC port too");
    }
    Place place = place(environment);
    var settled = new HashMap<String, Object>();
    settled.put("server.address", place.address().getHostAddress());
    settled.put("server.tomcat.basedir", place.temporaryFolder().resolve("http").toFile());
    ConfigurableListableBeanFactory beans = context.getBeanFactory();
    beans.registerSingleton("place", place);
    beans.registerSingleton("grpcHost", new GrpcHost(place.address()));
    AccessProperties.of(environment)
        .tls()
        .ifPresent(tls -> {
          beans.registerSingleton("tls", tls);
          settled.putAll(tls.properties());
        });
    environment.getPropertySources().addFirst(new MapPropertySource("settled", settled));
  }

  private static Place place(Environment environment) {
    String advertise = ServiceProperties.of(environment).advertise();
    String given = environment.getProperty("server.address", "");
    String host = given.isEmpty() ? "127.0.0.1" : Addresses.host(given);
    try {
      InetAddress address = InetAddress.getByName(host);
      String otherwise = address.isAnyLocalAddress() ? ThisProcess.host() : host;
      Path folder = Files.createTempDirectory("torchstore-");
      SpringApplication.getShutdownHandlers()
          .add(() -> FileSystemUtils.deleteRecursively(folder.toFile()));
      return new Place(address, host, Objects.requireNonNullElse(advertise, otherwise), folder);
    } catch (UnknownHostException unknown) {
      throw StoreException.invalid(
          "cannot listen on \"%s\": there is no such host".formatted(host));
    } catch (IOException failure) {
      throw new UncheckedIOException(failure);
    }
  }
}
