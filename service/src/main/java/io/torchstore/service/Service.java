package io.torchstore.service;

import com.google.common.base.Throwables;
import io.torchstore.protocol.StoreException;
import java.util.Map;
import java.util.Optional;
import java.util.function.Consumer;
import org.slf4j.LoggerFactory;
import org.springframework.boot.SpringApplication;
import org.springframework.boot.context.properties.bind.BindException;
import org.springframework.core.env.ConfigurableEnvironment;
import org.springframework.core.env.Environment;
import org.springframework.core.env.MapPropertySource;
import org.springframework.core.env.StandardEnvironment;

/** Runs a controller, volumes or both as one application, until it is stopped or cannot go on. */
public final class Service extends SpringApplication {
  private static final int FAILED = 1;
  private static final int BAD_VALUE = 2;

  private final Map<String, Object> fixed;
  private Environment environment = new StandardEnvironment();

  /** The {@code fixed} properties outrank all others. */
  public Service(Map<String, Object> fixed, Class<?>... applications) {
    super(applications);
    this.fixed = fixed;
  }

  /** The whole of an application's {@code main}. */
  public static void runAndExit(Class<?> application, String... arguments) {
    System.exit(new Service(Map.of(), application).serve(System.err::println, arguments));
  }

  @Override
  protected void configurePropertySources(ConfigurableEnvironment environment, String[] arguments) {
    super.configurePropertySources(environment, arguments);
    environment.getPropertySources().addFirst(new MapPropertySource("fixed", fixed));
    this.environment = environment;
  }

  /** Returns the exit status. Unless the log is JSON, a failure is told in one line. */
  public int serve(Consumer<String> tell, String... arguments) {
    try {
      run(arguments).getBean(ServiceLifecycle.class).awaitEnd();
      return 0;
    } catch (RuntimeException failure) {
      Optional<BindException> unbound =
          Throwables.getCausalChain(failure).stream()
              .filter(BindException.class::isInstance)
              .map(BindException.class::cast)
              .findFirst();
      String words = words(Throwables.getRootCause(failure), unbound);
      if ("json".equals(environment.getProperty("torchstore.service.log-format"))) {
        LoggerFactory.getLogger(Service.class).error(words);
      } else {
        tell.accept(words);
      }
      return unbound.isPresent() ? BAD_VALUE : FAILED;
    }
  }

  private String words(Throwable cause, Optional<BindException> unbound) {
    String message = String.valueOf(cause.getMessage());
    if (cause instanceof StoreException) {
      return message;
    }
    if (unbound.isPresent()) {
      return unbound.get().getMessage() + ": " + message;
    }
    // Netty's native transport throws no exception of its own for these.
    if (message.contains("Address already in use")) {
      String dataPort = environment.getProperty("torchstore.volume.data-port", "0");
      return "cannot listen on ports %s%s and %s: one is in use. Choose others with --port%s and --http-port."
          .formatted(
              environment.getProperty("spring.grpc.server.port"),
              dataPort.equals("0") ? "" : ", " + dataPort,
              environment.getProperty("server.port"),
              dataPort.equals("0") ? "" : ", --data-port");
    }
    if (message.contains("Cannot assign requested address")) {
      return "cannot listen on %s, which is not an address of this host. Choose another with --host."
          .formatted(environment.getProperty("server.address"));
    }
    return cause.toString();
  }
}
