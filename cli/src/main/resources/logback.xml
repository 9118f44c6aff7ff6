<?xml version="1.0" encoding="UTF-8"?>
<configuration>
  <!-- Standard output carries only the ready line. -->
  <appender name="stderr" class="ch.qos.logback.core.ConsoleAppender">
    <target>System.err</target>
    <encoder>
      <pattern>%d{ISO8601} %-5level %logger{0}: %msg%n</pattern>
    </encoder>
  </appender>
  <logger name="io.torchstore" level="INFO"/>
  <!-- The command itself words a failure to start. -->
  <logger name="org.springframework.boot.SpringApplication" level="OFF"/>
  <logger name="org.springframework.boot.diagnostics" level="OFF"/>
  <logger name="org.springframework.boot.web.server.servlet.context" level="ERROR"/>
  <!-- A client's mistake is told to that client. -->
  <logger name="org.springframework.web.servlet" level="ERROR"/>
  <logger name="org.springdoc.core.events" level="ERROR"/>
  <!-- Netty wants a hardware address for its ids, which a host with only loopback lacks. -->
  <logger name="io.netty.util.internal.MacAddressUtil" level="ERROR"/>
  <root level="WARN">
    <appender-ref ref="stderr"/>
  </root>
</configuration>
