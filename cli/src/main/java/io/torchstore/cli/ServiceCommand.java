package io.torchstore.cli;

import io.torchstore.cli.client.Output;
import io.torchstore.cli.options.Values;
import io.torchstore.controller.ControllerApplication;
import io.torchstore.service.Service;
import java.lang.reflect.Field;
import java.nio.CharBuffer;
import java.util.HashMap;
import java.util.List;
import java.util.Locale;
import java.util.concurrent.Callable;
import org.jspecify.annotations.Nullable;
import picocli.CommandLine.ITypeConverter;
import picocli.CommandLine.Mixin;
import picocli.CommandLine.Model.CommandSpec;
import picocli.CommandLine.Model.OptionSpec;
import picocli.CommandLine.Option;
import picocli.CommandLine.Spec;

/** Runs a service, whose properties its options set. */
abstract class ServiceCommand implements Callable<Integer> {
  @Sets("spring.grpc.server.port")
  @Option(
      names = "--port",
      paramLabel = "PORT",
      converter = Values.Port.class,
      description = "For gRPC; 0 picks a free one. Default: ${DEFAULT-VALUE}.")
  int port;

  @Sets("server.port")
  @Option(
      names = "--http-port",
      paramLabel = "PORT",
      converter = Values.Port.class,
      description = "For REST, health and metrics; 0 picks a free one. Default: ${DEFAULT-VALUE}.")
  int httpPort;

  @Sets("torchstore.service.data-dir")
  @Option(
      names = "--data-dir",
      paramLabel = "DIR",
      description = "Keeps data there, and finds it again at the next start. Default: none.")
  @Nullable String dataDir;

  @Mixin AccessOptions access = new AccessOptions();

  @Sets("torchstore.service.owned")
  @Option(names = "--owned", hidden = true)
  @Nullable Boolean owned;

  static final class LowerCase implements ITypeConverter<String> {
    @Override
    public String convert(String typed) {
      return typed.strip().toLowerCase(Locale.ROOT);
    }
  }

  @Sets("torchstore.service.log-format")
  @Option(
      names = "--log-format",
      paramLabel = "text|json",
      converter = LowerCase.class,
      description = "Of the log on standard error. Default: text.")
  @Nullable String logFormat;

  @Spec private CommandSpec spec;

  private final Class<?>[] applications;

  ServiceCommand(int port, int httpPort, Class<?>... applications) {
    this.port = port;
    this.httpPort = httpPort;
    this.applications = applications;
  }

  @Override
  public Integer call() {
    var properties = new HashMap<String, Object>();
    // The caller's folder and variables may be meant for another Spring application.
    properties.put("spring.config.location", "classpath:/torchstore.properties");
    properties.put("server.address", "");
    properties.put("spring.grpc.server.address", "");
    properties.put("torchstore.volume.controller", "");
    properties.put(
        "springdoc.api-docs.enabled", List.of(applications).contains(ControllerApplication.class));
    for (OptionSpec option : spec.options()) {
      Object value = option.getValue();
      if (value != null
          && option.userObject() instanceof Field field
          && field.isAnnotationPresent(Sets.class)) {
        // Spring would look for placeholders in a String.
        properties.put(
            field.getAnnotation(Sets.class).value(),
            value instanceof String text ? CharBuffer.wrap(text) : value);
      }
    }
    return new Service(properties, applications).serve(Output::say);
  }
}
