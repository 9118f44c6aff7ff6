package io.torchstore.cli;

import ch.qos.logback.classic.LoggerContext;
import ch.qos.logback.classic.util.ContextInitializer;
import ch.qos.logback.core.joran.spi.JoranException;
import java.util.Locale;
import java.util.Map;
import org.slf4j.LoggerFactory;
import org.springframework.core.env.Environment;
import org.springframework.core.env.MapPropertySource;
import org.springframework.core.env.StandardEnvironment;
import picocli.CommandLine.ITypeConverter;
import picocli.CommandLine.TypeConversionException;

/** How a service writes its log. Each has a file that logback.xml includes. */
enum LogFormat {
  TEXT,
  JSON;

  private static final String PROPERTY = "torchstore.log-format";

  static final class Converter implements ITypeConverter<LogFormat> {
    @Override
    public LogFormat convert(String typed) {
      try {
        return valueOf(typed.strip().toUpperCase(Locale.ROOT));
      } catch (IllegalArgumentException unknown) {
        throw new TypeConversionException("it must be text or json");
      }
    }
  }

  /** Takes effect at once, since a service may speak before Spring has started. */
  void choose() {
    var context = (LoggerContext) LoggerFactory.getILoggerFactory();
    System.setProperty(PROPERTY, name().toLowerCase(Locale.ROOT));
    var environment = new StandardEnvironment();
    environment
        .getPropertySources()
        .addLast(new MapPropertySource("log", Map.of("spring.application.name", "torchstore")));
    context.reset();
    context.putObject(Environment.class.getName(), environment);
    try {
      new ContextInitializer(context).autoConfig();
    } catch (JoranException broken) {
      throw new IllegalStateException(broken);
    }
  }

  static boolean isJson() {
    return "json".equals(System.getProperty(PROPERTY));
  }
}
