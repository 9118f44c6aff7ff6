package io.torchstore.service;

import static java.nio.charset.StandardCharsets.UTF_8;
import static org.assertj.core.api.Assertions.assertThat;

import ch.qos.logback.classic.Level;
import ch.qos.logback.classic.LoggerContext;
import ch.qos.logback.classic.joran.JoranConfigurator;
import ch.qos.logback.classic.spi.ILoggingEvent;
import ch.qos.logback.classic.spi.LoggingEvent;
import ch.qos.logback.classic.util.LogbackMDCAdapter;
import ch.qos.logback.core.OutputStreamAppender;
import ch.qos.logback.core.joran.spi.JoranException;
import java.util.List;
import org.junit.jupiter.api.Test;
import org.springframework.boot.json.JsonParserFactory;
import org.springframework.core.env.Environment;
import org.springframework.core.env.StandardEnvironment;

class LogFormatTest {
  private static final String FORGERY =
      "key\"}\r\n2030-01-01 00:00:00,000 ERROR Main: forged\u001b[2J\u0085\u2028é";

  private static List<String> lines(String format, Exception cause) throws JoranException {
    var context = new LoggerContext();
    context.setMDCAdapter(new LogbackMDCAdapter());
    context.putObject(Environment.class.getName(), new StandardEnvironment());
    context.putProperty("logFormat", format);
    var configurator = new JoranConfigurator();
    configurator.setContext(context);
    configurator.doConfigure(Service.class.getResource("/logback.xml"));
    var root = context.getLogger("ROOT");
    var appender = (OutputStreamAppender<ILoggingEvent>) root.getAppender("stderr");
    var event = new LoggingEvent("", root, Level.WARN, "no {}", cause, new Object[] {FORGERY});
    return new String(appender.getEncoder().encode(event), UTF_8).lines().toList();
  }

  @Test
  void textKeepsAMessageOnItsLineAndIndentsAStackTrace() throws JoranException {
    assertThat(lines("text", null)).singleElement().asString().endsWith("forged?[2J??é");

    List<String> lines = lines("text", new IllegalStateException(FORGERY));

    assertThat(lines.subList(1, lines.size()))
        .anyMatch(line -> line.contains("at io.torchstore.service.LogFormatTest"))
        .allMatch(line -> line.startsWith("  ") && !line.contains("\u001b"));
  }

  @Test
  void jsonIsOneLineThatGivesTheTextBack() throws JoranException {
    List<String> lines = lines("json", new IllegalStateException(FORGERY));

    assertThat(lines).hasSize(1);
    assertThat(JsonParserFactory.getJsonParser().parseMap(lines.getFirst()))
        .containsEntry("message", "no " + FORGERY)
        .containsKeys("@timestamp", "log", "error");
  }
}
