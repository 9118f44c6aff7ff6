<?xml version="1.0" encoding="UTF-8"?>
<configuration>
  <appender name="console" class="ch.qos.logback.core.ConsoleAppender">
    <encoder><pattern>%d{mm:ss.SSS} %level %logger{0} %msg%n</pattern></encoder>
  </appender>
  <logger name="io.torchstore" level="INFO"/>
  <root level="ERROR">
    <appender-ref ref="console"/>
  </root>
</configuration>
