<?xml version="1.0" encoding="UTF-8"?>
<included>
  <!-- Standard output carries only the ready line. -->
  <include resource="log-${logFormat:-text}.xml"/>
  <logger name="io.torchstore" level="INFO"/>
  <!-- The service itself words a failure to start. -->
  <logger name="org.springframework.boot.SpringApplication" level="OFF"/>
  <logger name="org.springframework.boot.diagnostics" level="OFF"/>
  <logger name="org.springframework.boot.web.server.servlet.context" level="ERROR"/>
  <!-- A client's mistake is told to that client. -->
  <logger name="org.springframework.web.servlet" level="ERROR"/>
  <logger name="org.springdoc.core.events" level="ERROR"/>
  <!-- Netty wants a hardware address for its ids, which a host with only loopback lacks. -->
  <logger name="io.netty.util.internal.MacAddressUtil" level="ERROR"/>
  <!-- The controller words a lost member or leader itself, once, and the JVM's metrics show pauses. -->
  <logger name="org.apache.ratis" level="ERROR"/>
  <root level="WARN">
    <appender-ref ref="stderr"/>
  </root>
</included>
